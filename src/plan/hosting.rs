//! Whether a server may be direct, that is, reached by the agent's CLI with no call checked.
//!
//! It may only if all that applies to it is known to need no hosting. So the patterns here have no
//! `..`: a new key does not compile until someone has said which kind it is.

use super::chain::Limit;
use crate::config::{Config, Granularity, Role, Server, Transport};

pub(super) fn may_be_direct(config: &Config, server: &Server) -> bool {
    attempt_permits(config, &server.slug) && server_permits(server)
}

#[rustfmt::skip]
fn attempt_permits(config: &Config, slug: &str) -> bool {
    let Config {
        granularity, runner_limit, lease, profile, groups,
        agent,
        audit_required,
        // These decide a whole server before it starts.
        grant_snapshot: _, consented: _, declined: _, unattended: _, approver: _,
        confirm_timeout: _, ask_on_terminal: _, stdio: _, malformed: _,
        // These apply only through `profile` or a server's own keys.
        profiles: _, servers: _, secrets: _, credentials_dir: _, credential_references: _,
        // These restrict no server's calls.
        otlp: _, logins: _,
        origin: _, egress_allow_list: _, bearer: _, bearer_token_env: _, limits: _,
        caller: _, context: _, labels: _, warnings: _,
    } = config;
    *granularity == Granularity::Server
        && (runner_limit.iter()).all(|limit| Limit::new(limit, slug).is_empty())
        && lease.is_none()
        && !audit_required
        && profile.is_none()
        // A direct server would be cut off with the agent.
        && agent.network.is_none()
        && groups.values().all(|group| !group.operator_only)
}

#[rustfmt::skip]
fn server_permits(server: &Server) -> bool {
    let Server {
        role, transport, oauth, rules, read, reveal, port, needs_hosting,
        lazy,
        network,
        restrict, audit_arguments,
        // These have defaults, so `needs_hosting` says whether the file sets them.
        startup_timeout: _, call_timeout: _, protocol: _, client_features: _,
        // It counts only through rules.
        risk: _,
        // These concern the whole server.
        slug: _, required: _, tools: _,
    } = server;
    matches!(role, Role::User)
        && transport_permits(transport)
        && oauth.is_none()
        && server.secrets().next().is_none()
        && rules.is_none()
        && restrict.is_empty()
        && audit_arguments.is_empty()
        && read.is_empty()
        && reveal.is_empty()
        && !lazy
        && network.is_none()
        && port.is_none()
        && !needs_hosting
}

fn transport_permits(transport: &Transport) -> bool {
    match transport {
        Transport::Stdio {
            command: _,
            args: _,
            env,
            pass_env,
            // It counts only with a `network`.
            ca_files: _,
            cwd,
            user,
        } => env.is_empty() && pass_env.is_empty() && cwd.is_none() && user.is_none(),
        Transport::Remote {
            url: _,
            query,
            headers,
            ca_files,
        } => query.is_none() && headers.is_empty() && ca_files.is_empty(),
        Transport::Messages(_) | Transport::Memory(_) => false,
    }
}
