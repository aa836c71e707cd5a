//! One file or folder for each command.

pub(super) mod approve;
mod attempts;
pub(super) mod audit;
pub(super) mod call;
pub(super) mod check;
pub(super) mod confine;
pub(super) mod demo;
pub(super) mod health;
pub(super) mod init;
pub(super) mod login;
pub(super) mod logs;
pub(super) mod manual;
pub(super) mod messages;
pub(super) mod plan;
mod plan_call;
pub(super) mod retention;
pub(super) mod run;
pub(super) mod secret;
pub(super) mod serve;
pub(super) mod stdio;
