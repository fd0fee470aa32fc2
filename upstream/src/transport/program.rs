//! Finding a child's program as the user's shell would.

use std::path::PathBuf;

use portico_config::Command;

/// The extensions that Windows can start. The standard library tries only the first, and `npx` is `npx.cmd`.
const WINDOWS_EXTENSIONS: [&str; 3] = ["exe", "bat", "cmd"];

pub fn find(command: &Command) -> PathBuf {
    cfg!(windows).then(|| with_extension(command)).flatten().unwrap_or_else(|| command.program.clone())
}

/// The first file on the child's own `PATH` that is the program's name and an extension.
fn with_extension(Command { program, env, .. }: &Command) -> Option<PathBuf> {
    let path = env.iter().find(|(name, _)| name.eq_ignore_ascii_case("PATH"));
    let folders = path.into_iter().flat_map(|(_, folders)| std::env::split_paths(folders));
    // An empty or relative entry would let the working directory supply the program.
    let candidates = std::iter::once(program.clone()).chain(folders.map(|folder| folder.join(program)));
    candidates
        .filter(|candidate| candidate.is_absolute())
        .flat_map(|candidate| WINDOWS_EXTENSIONS.map(|extension| candidate.with_added_extension(extension)))
        .find(|file| file.is_file())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_script_is_found_beside_its_unix_twin_and_the_first_folder_wins() {
        let (first, second) = (tempfile::tempdir().unwrap(), tempfile::tempdir().unwrap());
        let (first, second) = (first.path(), second.path());
        for file in [first.join("npx"), first.join("npx.cmd"), second.join("npx.exe"), second.join("a.b.exe")]
        {
            std::fs::write(file, "").unwrap();
        }
        let find = |program: PathBuf| {
            let env = [("Path".into(), std::env::join_paths([first, second]).unwrap())].into();
            with_extension(&Command { program, args: Vec::new(), env, cwd: None })
        };
        assert_eq!(find("npx".into()), Some(first.join("npx.cmd")));
        assert_eq!(find("a.b".into()), Some(second.join("a.b.exe")));
        assert_eq!(find(second.join("npx")), Some(second.join("npx.exe")));
        assert_eq!(find("npx.cmd".into()), None);
    }
}
