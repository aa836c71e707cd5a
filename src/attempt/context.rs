//! The parts of an attempt that exist before its start-up and outlast it.

use std::sync::Arc;

use tokio::sync::SetOnce;

use super::Options;
use super::approvals::Approvals;
use super::report::reporter::Reporter;
use super::servers::Servers;
use crate::authority::Authority;
use crate::config::Config;
use crate::host_env::HostEnv;
use crate::hosted::Host;
use crate::vault::Vault;

pub(super) struct Context {
    pub config: Arc<Config>,
    pub options: Options,
    pub env: HostEnv,
    pub reporter: Arc<Reporter>,
    pub approvals: Arc<Approvals>,
    pub authority: Arc<Authority>,
    pub vault: Vault,
    pub servers: Servers,
    pub host: SetOnce<Arc<Host>>,
}

impl Context {
    pub(super) fn new(config: Config, options: Options) -> Self {
        let config = Arc::new(config);
        let env = HostEnv::read();
        let reporter = Reporter::new(&options, &config, &env);
        let authority = Authority::new(&config);
        let vault = Vault {
            config: config.clone(),
            keeper: options.keeper.clone(),
            state_dir: options.state_dir.clone(),
            scrubber: reporter.scrubber.clone(),
            warn: reporter.log.clone(),
        };
        let approvals = Arc::new(Approvals::new(&config, &options, reporter.clone()));
        Self {
            servers: Servers::new(
                &config,
                reporter.clone(),
                authority.clone(),
                approvals.clone(),
            ),
            approvals,
            host: SetOnce::new(),
            authority,
            vault,
            config,
            options,
            env,
            reporter,
        }
    }
}
