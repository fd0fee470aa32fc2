//! Hiding a path with Landlock, which can only allow: each folder above it is allowed entry by entry.
//!
//! The child can then make nothing in those folders, nor open what appears in them later.

use std::{
    fs,
    path::{Path, PathBuf},
    slice,
};

use super::{child::Child, is_readable, is_writable, runtime};
use crate::linux::{
    links::real_paths,
    plan::{Cover, Right, Rule},
};

/// Whether a child that has no sandbox would work as before under this cover.
pub fn breaks_nothing(cover: &Rule<Cover>, child: &Child<'_>) -> bool {
    let above: Vec<_> = cover.path.ancestors().skip(1).collect();
    match cover.kind {
        Cover::Restored => return true,
        // There is no need for a cover over what the child cannot change anyway.
        Cover::ReadOnly if !cover.path.ancestors().take(2).any(is_writable) => return false,
        Cover::ReadOnly | Cover::Hidden => {}
    }
    let fails_in_cwd = fails_on_hidden_env(slice::from_ref(cover), child) && child.needs_cwd();
    if fails_in_cwd || is_env_above_python_code(cover, child) {
        return false;
    }
    let values = child.command.get_envs().filter_map(|(_, value)| value.map(Path::new));
    let named = child.arguments().chain(values).filter(|path| path.is_absolute());
    let (folders, files): (Vec<_>, Vec<_>) = named.partition(|path| path.is_dir());
    let trees = [child.working_folders(), real_paths(folders)].concat();
    let parents = real_paths(files.into_iter().filter_map(Path::parent));
    let is_used = |folder: &Path| {
        // Services start in `/`, and make nothing there.
        let is_in = |tree: &PathBuf| tree.parent().is_some() && folder.starts_with(tree);
        trees.iter().any(is_in) || folder.parent().is_some() && parents.iter().any(|parent| parent == folder)
    };
    above.into_iter().all(|folder| is_readable(folder) && !(is_used(folder) && is_writable(folder)))
}

/// Whether the child would have to start in another folder under these covers. Python's MCP SDK reads the `.env` in its
/// working folder, and fails if it may not.
pub fn fails_on_hidden_env(covers: &[Rule<Cover>], child: &Child<'_>) -> bool {
    hides_env_in(&child.cwd, covers) && runtime::is_python(child)
}

/// Whether a cover hides a `.env` that python-dotenv would fail on wherever the child starts. It looks in the folder of
/// the code that calls it, and in every folder above.
fn is_env_above_python_code(cover: &Rule<Cover>, child: &Child<'_>) -> bool {
    let program = Path::new(child.command.get_program());
    let scripts =
        child.arguments().chain(child.words()).filter(|word| word.extension() == Some("py".as_ref()));
    let programs = child.words().chain([program]).filter_map(|word| child.find_program(word));
    let mut code = scripts.map(|script| child.cwd.join(script)).chain(programs);
    let is_below_env =
        |file: PathBuf| file.ancestors().any(|folder| hides_env_in(folder, slice::from_ref(cover)));
    runtime::is_python(child) && code.any(is_below_env)
}

fn hides_env_in(folder: &Path, covers: &[Rule<Cover>]) -> bool {
    folder.join(".env").canonicalize().is_ok_and(|file| covers.contains(&Rule::new(file, Cover::Hidden)))
}

/// Grants everything, except what the covers withhold.
pub fn all_but(covers: &[Rule<Cover>]) -> Vec<Rule<Right>> {
    let restored = covers.iter().filter(|cover| cover.kind == Cover::Restored).map(|cover| &*cover.path);
    let trees = [Path::new("/")].into_iter().chain(restored);
    trees.flat_map(|tree| around(Rule::new(tree, Right::Write), covers)).collect()
}

/// The grants that come as near to `grant` as the covers inside it allow.
pub fn around(grant: Rule<Right>, covers: &[Rule<Cover>]) -> Vec<Rule<Right>> {
    let Some(cover) = covers.iter().find(|cover| withholds(cover, &grant)) else { return vec![grant] };
    if cover.path == grant.path {
        return Vec::from_iter((cover.kind == Cover::ReadOnly).then(|| Rule::new(grant.path, Right::Read)));
    }
    // A link is judged by where it leads.
    let entries = fs::read_dir(&grant.path).into_iter().flatten().flatten();
    let entries = entries.filter(|entry| entry.file_type().is_ok_and(|kind| !kind.is_symlink()));
    let grants = entries.flat_map(|entry| around(Rule::new(entry.path(), grant.kind), covers));
    grants.chain([Rule::new(&grant.path, Right::List)]).collect()
}

/// Whether a cover takes anything from a grant.
pub fn withholds(cover: &Rule<Cover>, grant: &Rule<Right>) -> bool {
    grant.contains(&cover.path)
        && matches!((cover.kind, grant.kind), (Cover::Hidden, _) | (Cover::ReadOnly, Right::Write))
}
