//! Lends the owner's logins to the agent's own tools, which get placeholders.
//!
//! `tools` gives each tool the variables and files that it expects. When `egress` meets one of those
//! placeholders, the `lender` has `class` name the request and the gate decide it, as it would a tool
//! call. Only then does `fetch` get the login. A `refusal` is worded for the tool to print.

#![forbid(unsafe_code)]

mod class;
mod fetch;
mod lender;
mod refusal;
mod tools;

pub(crate) use lender::{hints_of, is_named_as_a_read};
pub(crate) use tools::{Lending, Provision};
