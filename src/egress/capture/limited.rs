//! A connection of a program whose network is limited. Its address tells which host it is for.

use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use tokio::io::copy_bidirectional_with_sizes;
use tokio::net::TcpStream;
use tokio::time::timeout;

use super::peek;
use super::scope::Scope;
use crate::config::Host;
use crate::egress::decide;
use crate::egress::names::OWN_ADDRESS;
use crate::egress::program::BUFFER;
use crate::egress::refusal::{Destination, Refusal};
use crate::plan::{Route, WEB_PORTS, is_metadata};
use crate::process;

/// How long a program gets to say which of an address's names it means.
const NAMING: Duration = Duration::from_secs(2);

pub(super) async fn connection(scope: Arc<Scope>, mut client: TcpStream, dialled: SocketAddr) {
    let program = &scope.program;
    if dialled.ip() == Ipv4Addr::LOCALHOST && program.endpoints.contains(&dialled.port()) {
        // An endpoint has its own limits and records.
        if let Ok(mut server) = TcpStream::connect(dialled).await {
            let _ = server.set_nodelay(true);
            let _ = copy_bidirectional_with_sizes(&mut client, &mut server, BUFFER, BUFFER).await;
        }
        return;
    }
    let to = destination(&scope, &client, dialled).await;
    let mut route = scope.rules.route(&to.host, to.port);
    if route.is_none() && scope.settings.confirms && !is_local(dialled) && !is_metadata(&to.host) {
        match confirm(&scope, &to).await {
            Ok(allowed) => route = Some(allowed),
            Err(why) => return program.ledger.refused(&to, &why),
        }
    }
    decide::connection(program, client, &to, route).await;
}

fn is_local(dialled: SocketAddr) -> bool {
    dialled.ip().is_loopback() || dialled.ip() == OWN_ADDRESS
}

/// The hosts that the program may mean. Without a namespace it also reads `/etc/hosts`, where an
/// address can have several names.
fn candidates(scope: &Scope, dialled: SocketAddr) -> Vec<Host> {
    let mut hosts = scope.system.names(dialled.ip());
    // Many programs try this address first when they are given `localhost`.
    if dialled.ip() == Ipv6Addr::LOCALHOST && !hosts.iter().any(Host::is_localhost) {
        hosts.insert(0, Host::Name("localhost".into()));
    }
    hosts.push(scope.program.names.lock().host(dialled.ip()));
    hosts.dedup_by(|one, other| one.is(other));
    hosts
}

async fn destination(scope: &Scope, client: &TcpStream, dialled: SocketAddr) -> Destination {
    let port = dialled.port();
    let mut hosts = candidates(scope, dialled);
    // Those that are allowed come first.
    hosts.sort_by_key(|host| scope.rules.route(host, port).is_none());
    let is_allowed = |host: &Host| scope.rules.route(host, port).is_some();
    let is_unclear =
        (hosts.get(1)).is_some_and(|next| is_allowed(next) || WEB_PORTS.contains(&port));
    let named = match is_unclear {
        true => timeout(NAMING, peek::named_host(client))
            .await
            .ok()
            .flatten(),
        false => None,
    };
    let index = hosts.iter().position(|host| Some(host) == named.as_ref());
    let host = hosts.swap_remove(index.unwrap_or(0));
    Destination { host, port }
}

/// Holds the connection while the owner is asked. Its name has not been looked up yet.
async fn confirm(scope: &Scope, to: &Destination) -> Result<Route, Refusal> {
    let _waiting = (scope.waiting.try_acquire()).map_err(|_| to.not_listed())?;
    scope.program.owner_allows(to, None).await?;
    Ok(Route {
        // The owner has seen a name, and not the private address that it may lead to.
        exact: matches!(to.host, Host::Address(_)),
        any_tcp: !WEB_PORTS.contains(&to.port),
        has_secret: false,
    })
}

fn likeliest(scope: &Scope, dialled: SocketAddr) -> Destination {
    Destination {
        host: candidates(scope, dialled).swap_remove(0),
        port: dialled.port(),
    }
}

pub(super) fn refused_connection(scope: &Scope, dialled: SocketAddr) {
    let program = &scope.program;
    let to = likeliest(scope, dialled);
    // An agent waits at closed ports for the servers that it has started. That is a refusal only if
    // it would have reached a server of this machine.
    let is_waiting = || {
        let mut ours = scope.settings.published.iter().chain(&program.endpoints);
        ours.any(|&port| port == to.port) || !process::is_listening(to.port)
    };
    let is_own = is_local(dialled) && program.ledger.server.is_none() && is_waiting();
    if !is_own && scope.rules.route(&to.host, to.port).is_none() {
        program.ledger.refused(&to, &to.not_listed());
    }
}

pub(super) fn refused_datagram(scope: &Scope, dialled: SocketAddr) {
    let to = likeliest(scope, dialled);
    scope.program.ledger.refused(&to, &Refusal::Datagram);
}
