//! Limited networks and bound secrets. Each test that sends anything runs in a sealed `world`.

mod attempts;
mod inherited;
mod keys;
mod leaks;
mod relay;
mod runner;
mod swap;
mod world;
