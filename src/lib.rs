//! Gives a coding agent MCP tools that need credentials, and never the credentials.

mod config;

mod secret;
