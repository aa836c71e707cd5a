//! The person's terminal: the question, and the relay that shows it over the agent's screen.

#![forbid(unsafe_code)]

pub(crate) mod question;
pub(crate) mod relay;
pub(crate) mod style;
