//! The package registries that `npx`, `uvx` and their like install a server from.
//!
//! A sandbox's `network` must let these through, and its file rules hide the user's own `.npmrc` and `uv.toml`, which
//! often hold tokens. Without the registries in those files, a private package's name would be looked up in the public
//! registry. So they are read here, and handed to the child in variables.

mod npm;
mod settings;
mod uv;

use std::path::PathBuf;

use portico_config::{Command, HostPattern, Hosts, parse_host};
use url::Url;

use self::settings::{Registry, Settings};

/// The registries of one command. There are none unless it is one that installs its server.
pub struct Registries(Vec<Registry>);

impl Registries {
    /// A file in `writable` is not read, since the child could use it to choose the hosts of its next start.
    pub fn of(command: &Command, writable: &[PathBuf]) -> Self {
        let program = command.program.file_name().unwrap_or_default().to_string_lossy();
        let words: Vec<_> = command.args.iter().map(|word| word.to_str().unwrap_or_default()).collect();
        let settings = |arguments| Settings::new(command, arguments, writable);
        Self(match (&*program, &words[..]) {
            ("npx", rest) | ("npm", ["exec" | "x", rest @ ..]) => npm::registries(&settings(rest)),
            ("uvx", rest) | ("uv", ["tool", "run", rest @ ..]) => uv::registries(&settings(rest)),
            _ => Vec::new(),
        })
    }

    /// Gives a child the registries from files that are not among those that it may `read`, without any password.
    pub fn hand_to(&self, command: &mut Command, read: &[PathBuf]) {
        for Registry { variable, url, file } in &self.0 {
            if file.as_ref().is_none_or(|file| read.iter().any(|path| file.starts_with(path))) {
                continue;
            }
            let mut url = url.clone();
            _ = url.set_password(None).and(url.set_username(""));
            let value = command.env.entry(variable.into()).or_default();
            // Only the variable for uv's further indexes can have a value already, and it holds a list.
            value.push(if value.is_empty() { url.into() } else { format!(" {url}") });
        }
    }

    /// The host and port of each.
    pub fn hosts(&self) -> Vec<HostPattern> {
        let urls =
            self.0.iter().flat_map(|registry| [Some(registry.url.clone()), uv::file_host(&registry.url)]);
        urls.flatten().filter_map(|url| pattern_of(&url)).collect()
    }
}

fn pattern_of(url: &Url) -> Option<HostPattern> {
    Some(HostPattern {
        hosts: Hosts::One(parse_host(url.host_str()?)?),
        port: Some(url.port_or_known_default()?),
    })
}

#[cfg(test)]
mod tests {
    use std::fs;

    use portico_config::Confinement;
    use tempfile::TempDir;

    use super::*;

    fn command(line: &str, home: &TempDir) -> Command {
        let mut words = line.split(' ').peekable();
        let mut env = std::collections::BTreeMap::from([
            ("HOME".into(), home.path().into()),
            // The machine's own files must not count.
            ("NPM_CONFIG_GLOBALCONFIG".into(), home.path().join("global").into()),
            ("XDG_CONFIG_DIRS".into(), home.path().join("etc").into()),
        ]);
        while let Some((name, value)) = words.peek().and_then(|word| word.split_once('=')) {
            env.insert(name.into(), value.into());
            words.next();
        }
        let program = words.next().unwrap().into();
        let args = words.map(Into::into).collect();
        Command { program, args, env, cwd: Some(home.path().join("project")), confinement: Confinement::Off }
    }

    fn home(files: &[(&str, &str)]) -> TempDir {
        let home = TempDir::new().unwrap();
        for (name, text) in files {
            let path = home.path().join(name);
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            fs::write(path, text).unwrap();
        }
        home
    }

    #[track_caller]
    fn assert_hosts(registries: &Registries, expected: &str) {
        let expected: Vec<HostPattern> = expected.split_whitespace().map(|it| it.parse().unwrap()).collect();
        assert_eq!(registries.hosts(), expected);
    }

    #[test]
    fn an_option_beats_a_variable_which_beats_the_default() {
        for (line, hosts) in [
            ("/usr/bin/npx -y server", "registry.npmjs.org:443"),
            ("NPM_CONFIG_REGISTRY=http://a.test:4873 npm exec server", "a.test:4873"),
            ("npm_config_registry=http://a.test npx -y --registry https://b.test server", "b.test:443"),
            ("npx --@team:registry=https://a.test @team/server", "a.test:443 registry.npmjs.org:443"),
            ("npx -y server --registry https://a.test", "registry.npmjs.org:443"),
            ("uvx server --index https://a.test", "pypi.org:443 files.pythonhosted.org:443"),
            ("UV_INDEX_URL=https://a.test/simple uv tool run server", "a.test:443"),
            ("UV_INDEX=own=https://a.test uvx --from x -i http://b.test server", "b.test:80 a.test:443"),
            ("NPM_CONFIG_REGISTRY=https://a.test node server.js", ""),
            ("npm start", ""),
        ] {
            assert_hosts(&Registries::of(&command(line, &home(&[])), &[]), hosts);
        }
    }

    #[test]
    fn the_nearest_file_counts_unless_the_child_can_write_it() {
        let home = home(&[
            ("project/.npmrc", "registry = \"https://project.test\"\r\n"),
            (
                ".npmrc",
                "; registry=https://old.test\nregistry=https://user.test ; ours\n//user.test/:_authToken=t",
            ),
            ("global", "registry=https://global.test\n@team:registry=https://team.test"),
        ]);
        let npx = command("npx server", &home);
        assert_hosts(&Registries::of(&npx, &[]), "project.test:443 team.test:443");
        assert_hosts(&Registries::of(&npx, &[home.path().join("project")]), "user.test:443 team.test:443");
        assert_hosts(&Registries::of(&npx, &[home.path().into()]), "registry.npmjs.org:443");
    }

    #[test]
    fn what_a_hidden_file_names_is_handed_over_without_its_password() {
        let file = "extra-index-url = ['https://b.test/']\n\
                    [[index]]\nurl = 'https://ada:hunter2@a.test/'\ndefault = true\n\
                    [[index]]\nurl = 'https://c.test/'\nexplicit = true";
        let home = home(&[(".config/uv/uv.toml", file)]);
        let before = command("UV_INDEX=https://d.test/ uvx server", &home);
        let registries = Registries::of(&before, &[]);
        assert_hosts(&registries, "d.test:443 a.test:443 b.test:443");

        let mut after = before.clone();
        registries.hand_to(&mut after, &[home.path().join(".config/uv")]);
        assert_eq!(after, before);
        registries.hand_to(&mut after, &[]);
        let variable = |name: &str| after.env[std::ffi::OsStr::new(name)].clone();
        assert_eq!(variable("UV_DEFAULT_INDEX"), "https://a.test/");
        assert_eq!(variable("UV_INDEX"), "https://d.test/ https://b.test/");
    }
}
