"""The use cases that HTTP, MCP, the console and the commands share."""
