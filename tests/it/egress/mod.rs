//! Limited networks and bound secrets. Each test that sends anything runs in a sealed `world`.

mod ask;
mod attempts;
mod capture;
mod database;
mod field;
mod http;
mod inherited;
mod keys;
mod leaks;
mod limits;
mod login_sources;
mod logins;
mod packages;
mod relay;
mod replies;
mod runner;
mod signing;
mod swap;
mod trust;
mod world;
