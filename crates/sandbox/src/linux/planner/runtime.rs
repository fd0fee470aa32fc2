//! Finding what a program needs in order to run, without taking in the home folder around it.

use std::{
    collections::BTreeSet,
    fs::{self, File},
    io::Read,
    path::{Path, PathBuf},
};

use super::child::Child;
use crate::linux::links::{links_on, real_paths};

/// What scripts and package runners look for on `PATH`.
const INTERPRETERS: [&str; 4] = ["node", "python3", "python", "uv"];
/// The code of an installation that has a `bin`. Credentials, as in `~/.cargo` or `~/.local/share`, lie beside it.
const CODE: [&str; 5] = ["bin", "lib", "lib64", "libexec", "include"];
/// One of these marks a virtual environment, a Conda environment or a JDK, whose data is all its own.
const MARKERS: [&str; 3] = ["pyvenv.cfg", "conda-meta", "release"];
const DATA: [&str; 4] = ["share", "ssl", "etc", "conf"];
/// What the shims of pyenv, asdf, mise and Volta lead to.
const MANAGED: [&str; 9] =
    ["shims", "bin", "libexec", "versions", "version", "pyenv.d", "installs", "plugins", "tools"];
/// No real chain of interpreters comes near this.
const MAX_PROGRAMS: usize = 32;

/// The paths of the child's program, its script and their interpreters. Many of them do not exist.
pub fn paths(child: &Child<'_>) -> BTreeSet<PathBuf> {
    let names = INTERPRETERS.map(Path::new).into_iter().chain([Path::new(child.command.get_program())]);
    let mut programs: Vec<_> = names.filter_map(|name| child.find_program(name)).collect();
    let mut paths = BTreeSet::from_iter(script(child));
    for _ in 0..MAX_PROGRAMS {
        let Some(program) = programs.pop() else { break };
        for file in [links_on(&program), real_paths([&program])].concat().iter().filter(|path| path.is_file())
        {
            paths.extend(installation(file, child));
            programs.extend(base_interpreter(file).and_then(|base| child.find_program(base)));
        }
        programs.extend(interpreter(&program).and_then(|name| child.find_program(name)));
        paths.insert(program);
        programs.retain(|program| !paths.contains(program));
    }
    paths
}

/// Whether the child's command names a program that is Python, is written in it, or starts it.
pub fn is_python(child: &Child<'_>) -> bool {
    let is_python = |program: &Path| is_named(program, &["python", "uv", "uvx", "pipx"]);
    let mut programs = child.words().chain([Path::new(child.command.get_program())]);
    programs.any(|program| {
        let interpreter = child.find_program(program).and_then(|file| interpreter(&file));
        is_python(program) || interpreter.as_deref().is_some_and(is_python)
    })
}

/// Whether a program has one of these names, perhaps with a version, as `python3.13` has.
fn is_named(program: &Path, names: &[&str]) -> bool {
    let name = program.file_name().unwrap_or_default().to_string_lossy();
    names.contains(&name.trim_end_matches(|c: char| c.is_ascii_digit() || c == '.'))
}

/// The file that an interpreter is given to run, with the packages that Node would find for it.
fn script(child: &Child<'_>) -> Vec<PathBuf> {
    let interpreters = ["node", "python", "bun", "deno", "ruby", "perl", "php", "java", "sh", "bash"];
    if !is_named(Path::new(child.command.get_program()), &interpreters) {
        return Vec::new();
    }
    let mut arguments = child.command.get_args().filter(|argument| *argument != "run");
    let first = arguments.find(|argument| !argument.as_encoded_bytes().starts_with(b"-"));
    let Some(script) = first.map(|name| child.cwd.join(name)).filter(|file| file.is_file()) else {
        return Vec::new();
    };
    let packages = |folder: &Path| [folder.join("node_modules"), folder.join("package.json")];
    script.ancestors().skip(1).flat_map(packages).chain([script.clone()]).collect()
}

/// The parts of the installation that a program belongs to.
fn installation(program: &Path, child: &Child<'_>) -> Vec<PathBuf> {
    if let Some(packages) = program.ancestors().filter(|folder| folder.ends_with("node_modules")).last() {
        return vec![packages.to_owned()];
    }
    let Some((folder, prefix)) = program.parent().and_then(|folder| Some((folder, folder.parent()?))) else {
        return Vec::new();
    };
    let mut parts = Vec::new();
    if real_paths(&child.home).iter().any(|home| home.starts_with(prefix)) {
        // What lies in `~/bin` and `~/lib` is the user's own.
    } else if folder.ends_with("shims") || prefix.ends_with(".volta") {
        parts.extend(MANAGED);
    } else if folder.ends_with("bin") {
        parts.extend(CODE);
        if MARKERS.iter().any(|marker| prefix.join(marker).exists()) {
            parts.extend(MARKERS.into_iter().chain(DATA));
        }
    }
    parts.into_iter().map(|part| prefix.join(part)).collect()
}

/// The Python that a virtual environment was made from, if a program is in one.
fn base_interpreter(program: &Path) -> Option<PathBuf> {
    let settings = head(&program.parent()?.with_file_name("pyvenv.cfg"))?;
    let (_, home) =
        settings.lines().filter_map(|line| line.split_once('=')).find(|(key, _)| key.trim() == "home")?;
    Some(Path::new(home.trim()).join("python3"))
}

/// The program that a script's first line names, directly or through `env`.
fn interpreter(script: &Path) -> Option<PathBuf> {
    let head = head(script)?;
    let words = head.strip_prefix("#!")?.lines().next()?.split_whitespace();
    let mut words = words.filter(|word| !word.starts_with('-') && !word.contains('='));
    words.find(|word| !word.ends_with("/env")).map(PathBuf::from)
}

fn head(file: &Path) -> Option<String> {
    // Opening a FIFO would wait for ever.
    fs::metadata(file).ok().filter(fs::Metadata::is_file)?;
    let mut bytes = Vec::new();
    File::open(file).ok()?.take(1024).read_to_end(&mut bytes).ok()?;
    Some(String::from_utf8_lossy(&bytes).into_owned())
}
