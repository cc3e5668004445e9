"""Takes nodes and racks out of service, and puts them back."""
