"""What runs on a node to check and repair it. Only a command starts it, never the agent."""
