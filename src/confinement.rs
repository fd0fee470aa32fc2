//! Gathers the files that are kept from children.

use portico_config::Config;
use portico_sandbox::Protected;
use portico_store::Store;
use portico_telemetry::journal;
use portico_upstream::folders;

use crate::control;

pub fn protected(config: &Config) -> Protected {
    let [children_dir, spare_temp_dir] = folders::roots(&config.state_dir);
    let logs = config.log_file.iter().chain(&config.debug_payload_log);
    let mut hidden = config.files.secret.clone();
    hidden.extend(Store::files(&config.state_dir));
    hidden.push(control::folder(&config.state_dir));
    hidden.extend(logs.flat_map(|log| journal::generations(log)));
    Protected {
        state_dir: config.state_dir.clone(),
        children_dir,
        spare_temp_dir,
        hidden,
        read_only: config.files.plain.clone(),
    }
}
