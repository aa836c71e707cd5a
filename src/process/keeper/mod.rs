//! The two small processes between us and a program: `guard`, and the keeper in `supervise`. Each
//! has one thread until after its last fork, so forking is safe.

mod descriptors;
mod exec;
mod guard;
mod signals;
mod stand_in;
mod supervise;
mod tree;

pub(crate) use guard::keeper_main;
