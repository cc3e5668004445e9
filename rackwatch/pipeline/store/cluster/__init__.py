"""The store on several hosts: which rows each one holds, and the statements that arrange it."""
