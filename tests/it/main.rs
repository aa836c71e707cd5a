//! Tests that drive the real binary, with real processes and sockets.

#[cfg(target_os = "linux")]
mod attempt;
mod clients;
mod config;
mod confinement;
mod docs;
#[cfg(target_os = "linux")]
mod egress;
mod hiding;
mod inherited;
mod init;
mod layout;
mod oauth;
mod plan;
mod promises;
mod prompt;
mod protect;
mod protocol;
mod restrictions;
mod secrets;
mod stores;
// Parts of it serve only tests that need Linux.
#[cfg_attr(not(target_os = "linux"), allow(dead_code))]
mod support;
mod survivors;
mod tamper;
mod terminal;
#[cfg(target_os = "linux")]
mod workspace;
