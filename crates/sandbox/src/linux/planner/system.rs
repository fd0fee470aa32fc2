//! What every sandbox may use of the operating system.

use std::{fs, path::PathBuf};

use super::{child::Child, is_readable};

/// A file in `/etc` is named as well if it often links to somewhere else.
const READABLE: &str = "/usr /bin /sbin /lib /lib32 /lib64 /etc /etc/resolv.conf /proc /sys /nix/store /gnu/store \
    /run/current-system/sw /home/linuxbrew/.linuxbrew /opt/google/chrome /var/lib/ca-certificates";
pub const DEVICES: [&str; 5] = ["/dev/null", "/dev/zero", "/dev/full", "/dev/random", "/dev/urandom"];
pub const DEVICE_LINKS: [&str; 4] = ["/dev/fd", "/dev/stdin", "/dev/stdout", "/dev/stderr"];
/// The variables that name the certificates to trust.
const CERTIFICATE_VARIABLES: &str = "SSL_CERT_FILE SSL_CERT_DIR NODE_EXTRA_CA_CERTS REQUESTS_CA_BUNDLE CURL_CA_BUNDLE NPM_CONFIG_CAFILE PIP_CERT";
const CREDENTIALS: &str = "/etc/shadow /etc/shadow- /etc/gshadow /etc/gshadow- /etc/krb5.keytab /etc/ssl/private \
    /etc/pki/tls/private /etc/letsencrypt /etc/wireguard /etc/kubernetes /etc/credstore";

pub fn readable(child: &Child<'_>) -> Vec<PathBuf> {
    let certificates = CERTIFICATE_VARIABLES.split_whitespace().filter_map(|name| child.path_in(name));
    READABLE.split_whitespace().map(PathBuf::from).chain(certificates).collect()
}

/// The machine's own credentials in `/etc` that this user can read, as root can.
pub fn credentials() -> Vec<PathBuf> {
    let ssh = fs::read_dir("/etc/ssh").into_iter().flatten().flatten().map(|entry| entry.path());
    let host_keys = ssh.filter(|path| path.as_os_str().as_encoded_bytes().ends_with(b"_key"));
    let all = CREDENTIALS.split_whitespace().map(PathBuf::from).chain(host_keys);
    all.filter(|path| is_readable(path)).collect()
}
