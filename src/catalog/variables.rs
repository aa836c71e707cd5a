//! Variables that describe this machine, and without which a launcher or a server may not start.

/// Each names a PEM file of certificate authorities. The first holds only the added ones.
pub(crate) const CA_FILES: [&str; 3] =
    ["NODE_EXTRA_CA_CERTS", "REQUESTS_CA_BUNDLE", "SSL_CERT_FILE"];

pub(crate) struct Kind {
    /// What the variables are for, as the object of a sentence.
    pub purpose: &'static str,
    names: &'static str,
    /// What a program that lacks them prints, in lower case.
    signs: &'static [&'static str],
}

pub(crate) const AUTHORITIES: Kind = Kind {
    purpose: "a private certificate authority",
    names: "NODE_EXTRA_CA_CERTS REQUESTS_CA_BUNDLE SSL_CERT_FILE SSL_CERT_DIR CURL_CA_BUNDLE \
        AWS_CA_BUNDLE DENO_CERT PIP_CERT NODE_USE_SYSTEM_CA UV_NATIVE_TLS UV_SYSTEM_CERTS",
    signs: &["certificate", "self_signed"],
};

const PROXY: Kind = Kind {
    purpose: "a proxy",
    names: "HTTPS_PROXY https_proxy HTTP_PROXY http_proxy ALL_PROXY all_proxy NO_PROXY no_proxy \
        NODE_USE_ENV_PROXY",
    signs: &[
        "enotfound",
        "eai_again",
        "econnrefused",
        "econnreset",
        "etimedout",
        "enetunreach",
        "proxy error",
        "proxyerror",
        "network is unreachable",
        "error sending request",
        "dns error",
        "name resolution",
    ],
};

const VERSION_MANAGER: Kind = Kind {
    purpose: "a version manager",
    names: "ASDF_DATA_DIR ASDF_DIR MISE_DATA_DIR MISE_CONFIG_DIR MISE_GLOBAL_CONFIG_FILE \
        NODENV_ROOT NODENV_VERSION PYENV_ROOT PYENV_VERSION RBENV_ROOT RBENV_VERSION RUSTUP_HOME \
        VOLTA_HOME DOTNET_ROOT JAVA_HOME",
    signs: &[
        "asdf",
        "mise ",
        "no version is set",
        "nodenv",
        "pyenv:",
        "rbenv",
        "rustup",
        "volta",
        "dotnet_root",
        "java_home",
    ],
};

pub(crate) const KINDS: [Kind; 3] = [AUTHORITIES, PROXY, VERSION_MANAGER];

impl Kind {
    /// Those of its variables that our own environment has.
    pub(crate) fn present(&self) -> impl Iterator<Item = &'static str> {
        let names = self.names.split_whitespace();
        names.filter(|name| std::env::var_os(name).is_some_and(|value| !value.is_empty()))
    }

    pub(crate) fn explains(&self, stderr: &str) -> bool {
        let stderr = stderr.to_lowercase();
        self.signs.iter().any(|sign| stderr.contains(sign))
    }
}
