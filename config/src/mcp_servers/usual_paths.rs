//! Where clients keep their configs.

use std::path::{Path, PathBuf};

use crate::Process;

const IN_HOME: [&str; 6] = [
    ".claude.json",
    ".cursor/mcp.json",
    ".codeium/windsurf/mcp_config.json",
    ".cline/data/settings/cline_mcp_settings.json",
    ".gemini/settings.json",
    ".copilot/mcp-config.json",
];
const IN_APPLICATION_DATA: [&str; 4] = [
    "Claude/claude_desktop_config.json",
    "Code/User/mcp.json",
    "Code/User/settings.json",
    "Code/User/globalStorage/saoudrizwan.claude-dev/settings/cline_mcp_settings.json",
];
const IN_PROJECT: [&str; 5] =
    [".mcp.json", ".cursor/mcp.json", ".vscode/mcp.json", ".gemini/settings.json", ".codex/config.toml"];

/// The project whose file this is. In the home folder, the same names are the user's for all projects.
pub fn project_of<'a>(path: &'a Path, process: &Process) -> Option<&'a Path> {
    let name = IN_PROJECT.iter().find(|name| path.ends_with(name))?;
    let folder = path.ancestors().nth(name.split('/').count());
    folder.filter(|folder| Some(*folder) != process.home_dir.as_deref())
}

/// The files that clients may have: the project's, which they prefer, and then the user's.
pub fn usual_places(process: &Process) -> Vec<PathBuf> {
    let in_home = |path| process.home_dir.as_ref().map(|home| home.join(path));
    let applications = if cfg!(target_os = "macos") {
        in_home("Library/Application Support")
    } else {
        process.config_dir.clone()
    };
    let codex = process.variables.get(std::ffi::OsStr::new("CODEX_HOME")).map(PathBuf::from);

    let mut files = IN_PROJECT.map(|path| process.working_dir.join(path)).to_vec();
    let of_user = (applications.iter().flat_map(|folder| IN_APPLICATION_DATA.map(|path| folder.join(path))))
        .chain(IN_HOME.into_iter().filter_map(in_home))
        .chain(codex.or_else(|| in_home(".codex")).map(|folder| folder.join("config.toml")));
    for file in of_user {
        // The working directory may be the home folder.
        if !files.contains(&file) {
            files.push(file);
        }
    }
    files
}
