//! The one HTTP and TLS client. A [`Client`] sends requests over what a [`Connector`] opens, which
//! trusts what its [`Tls`] does.

#![forbid(unsafe_code)]

mod address;
mod client;
mod connector;
mod error;
mod proxy;
mod tls;

pub(crate) use address::Address;
pub(crate) use client::{Client, Recall, Response, chunk, drain, media_type};
pub(crate) use connector::Connector;
pub(crate) use error::Error;
pub(crate) use tls::Tls;
