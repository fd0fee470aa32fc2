//! Opening a page on this machine's screen.

use std::{
    env,
    ffi::OsString,
    process::{Command, Stdio},
};

use reqwest::Url;

/// Tries `$BROWSER`, or else the desktop's own way. The address has been printed, so failing costs nothing.
pub fn open(page: &Url) {
    let set = |name| env::var_os(name).filter(|value| !value.is_empty());
    let (program, arguments): (OsString, &[&str]) = match set("BROWSER") {
        Some(browser) => (browser, &[]),
        None if cfg!(target_os = "macos") => ("open".into(), &[]),
        // `start` would need a shell, to which `&` means something.
        None if cfg!(windows) => ("rundll32".into(), &["url.dll,FileProtocolHandler"]),
        // Without a display, `xdg-open` would start a text browser.
        None if set("DISPLAY").or(set("WAYLAND_DISPLAY")).is_some() => ("xdg-open".into(), &[]),
        None => return,
    };
    let mut command = Command::new(program);
    command.args(arguments).arg(page.as_str());
    command.stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::null());
    // Ctrl-C here must not close the person's browser.
    #[cfg(unix)]
    std::os::unix::process::CommandExt::process_group(&mut command, 0);
    drop(command.spawn());
}
