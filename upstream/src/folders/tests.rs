//! What children are given that cannot be started on every machine: those in a sandbox or a container.

use std::fs;

use portico_config::{Launch, Process, Sources};

use super::*;

/// The command of a child in a sandbox, for a user whose home folder is `home`.
async fn prepare(home: &Path, owner: Owner) -> InstanceCommand {
    let upstream = "{name: up, command: x, sandbox: {read: [/docs], write: ['${caller.dir}/out', /out]}}";
    fs::write(home.join("portico.yaml"), format!("upstreams: [{upstream}]")).unwrap();
    let variables = [("HOME".into(), home.into()), ("npm_config_cache".into(), "/users/npm".into())].into();
    let process =
        Process { variables, working_dir: home.into(), state_dir: Some(home.into()), ..Process::default() };
    let config = portico_config::load(&Sources::new(process)).unwrap().config;
    let Launch::Command(template) = &config.upstreams[0].launch else { panic!("it is a child") };
    let key = FolderKey { state_dir: home.join("state"), upstream: "up".into(), owner };
    InstanceCommand::prepare(template, &key).await.unwrap()
}

fn variable(prepared: &InstanceCommand, name: &str) -> Option<PathBuf> {
    prepared.command.env.get(std::ffi::OsStr::new(name)).map(PathBuf::from)
}

#[tokio::test]
async fn a_shared_child_in_a_sandbox_has_folders_of_its_own() {
    let home = tempfile::tempdir().unwrap();
    let prepared = prepare(home.path(), Owner::Shared { sole_caller: None }).await;
    let own = home.path().join("state/children/shared/up");
    let temporary = variable(&prepared, "TMPDIR").unwrap();
    assert_eq!(variable(&prepared, "XDG_DATA_HOME"), Some(own.join("data")));
    assert_eq!(prepared.own_folders, [own, temporary, home.path().join("state/children/packages/up")]);
}

#[tokio::test]
async fn its_callers_share_downloads_with_each_other_and_only_read_the_users() {
    let home = tempfile::tempdir().unwrap();
    let pythons = home.path().join(".local/share/uv/python");
    fs::create_dir_all(&pythons).unwrap();
    fs::create_dir_all(home.path().join(".cache/uv")).unwrap();
    let packages = home.path().join("state/children/packages/up");
    for owner in [Owner::Caller("ada".into()), Owner::Caller("bob".into()), Owner::Nobody] {
        let prepared = prepare(home.path(), owner).await;
        assert_eq!(variable(&prepared, "UV_CACHE_DIR"), Some(packages.join("uv_cache_dir")));
        assert_eq!(variable(&prepared, "NPM_CONFIG_CACHE"), Some(packages.join("npm_config_cache")));
        assert_eq!(variable(&prepared, "npm_config_cache"), None);
        assert_eq!(variable(&prepared, "UV_PYTHON_INSTALL_DIR").as_ref(), Some(&pythons));
        assert_eq!(prepared.runtime_folders, std::slice::from_ref(&pythons));
    }
}

#[tokio::test]
async fn no_rule_names_a_path_that_the_child_could_turn_into_a_link() {
    let home = tempfile::tempdir().unwrap();
    let prepared = prepare(home.path(), Owner::Caller("ada".into())).await;
    assert_eq!(prepared.command.confinement.sandbox().unwrap().write, [Path::new("/out")]);
    assert!(prepared.own_folders.contains(&home.path().join("state/children/callers/ada/up")));
}

#[tokio::test]
async fn a_container_engine_still_finds_its_images() {
    let state = tempfile::tempdir().unwrap();
    let template = CommandTemplate { program: "/usr/bin/podman".into(), ..CommandTemplate::default() };
    let key = FolderKey {
        state_dir: state.path().into(),
        upstream: "up".into(),
        owner: Owner::Caller("ada".into()),
    };
    let prepared = InstanceCommand::prepare(&template, &key).await.unwrap();
    assert_eq!(variable(&prepared, "XDG_DATA_HOME"), None);
    assert!(variable(&prepared, "XDG_CACHE_HOME").unwrap().starts_with(state.path()));
}
