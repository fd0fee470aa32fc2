//! `portico import`.

use std::{
    fs,
    io::{self, Write},
    path::{self, Path, PathBuf},
};

use anyhow::{Context, bail, ensure};
use clap::builder::{PossibleValuesParser, TypedValueParser};
use portico_config::{
    Process,
    import::{Dialect, Import, Imported, Importer, usual_places},
};
use serde_json::json;
use tempfile::NamedTempFile;

use crate::output::{self, GOOD, STRONG, inert, styled};

#[derive(clap::Args)]
#[command(after_help = "Examples:
  portico import
  portico import ~/.cursor/mcp.json ~/.codex/config.toml -o gateway/portico.yaml
  portico import --from gemini copy-of-settings.json --dry-run")]
pub struct Arguments {
    /// The clients' config files [default: those in their usual places]
    #[arg(value_name = "FILE")]
    files: Vec<PathBuf>,
    /// The YAML file to write; secrets go to the .env beside it
    #[arg(short, long, value_name = "FILE", default_value = "portico.yaml")]
    output: PathBuf,
    /// The client that wrote the files, where their names do not tell
    #[arg(long, value_name = "CLIENT", requires = "files", value_parser = dialects())]
    from: Option<&'static Dialect>,
    /// Show what would be imported, and write nothing
    #[arg(long)]
    dry_run: bool,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

fn dialects() -> impl TypedValueParser<Value = &'static Dialect> {
    PossibleValuesParser::new(Dialect::clients())
        .try_map(|name| Dialect::of_client(&name).ok_or("unknown client"))
}

pub fn run(Arguments { files, output: config, from, dry_run, json }: Arguments) -> anyhow::Result<()> {
    check_output(&config)?;
    let process = Process::current()?;
    let dotenv = config.with_file_name(".env");
    let absolute = path::absolute(&config)?;
    let folder = absolute.parent().context("--output must name a file")?;
    let import = gather(&files, from, &process, folder)?;
    match planned(&import, &config, &dotenv) {
        Ok(_) if dry_run => {}
        Err(obstacle) if dry_run => output::warn(obstacle),
        files => files?.into_iter().try_for_each(|(path, text)| {
            create(folder, path, text).with_context(|| format!("cannot write {}", path.display()))
        })?,
    }
    if json {
        let upstream = |Imported { name, kind, enabled, files }: &Imported| {
            let files: Vec<_> = files.iter().map(|file| file.to_string_lossy()).collect();
            json!({"name": name, "kind": kind, "enabled": enabled, "files": files})
        };
        let report = json!({
            "config": absolute.to_string_lossy(),
            "written": !dry_run,
            "upstreams": import.upstreams.iter().map(upstream).collect::<Vec<_>>(),
            "variables": import.variables,
        });
        return output::line(format_args!("{report:#}"));
    }
    table(&import.upstreams, &process)?;
    let verb = styled(GOOD, if dry_run { "Would write" } else { "Wrote" });
    let config = config.display();
    output::line(format_args!("\n{verb} {config}"))?;
    if !import.variables.is_empty() {
        let names = import.variables.join("\n  ");
        output::line(format_args!("{verb} {}, with the secrets:\n  {names}", dotenv.display()))?;
    }
    if !dry_run {
        output::remark(format_args!(
            "\nLook through {config} for other secrets before you share it. Next:\n  \
             portico doctor -c {config}\n  portico client-config -c {config}"
        ));
    }
    Ok(())
}

/// Refuses a path from which the config would not load.
fn check_output(config: &Path) -> anyhow::Result<()> {
    // `file_name` overlooks a separator at the end.
    let name = config.file_name().unwrap_or_default().to_string_lossy();
    ensure!(
        !name.is_empty() && config.to_string_lossy().ends_with(&*name) && !config.is_dir(),
        "--output names a folder; give a file, such as {}",
        config.join("portico.yaml").display()
    );
    ensure!(name != ".env", "the secrets go to .env; give --output another name, such as portico.yaml");
    let extension = config.extension().unwrap_or_default();
    ensure!(
        extension != "json" && extension != "jsonc" && !extension.eq_ignore_ascii_case("toml"),
        "import writes YAML, but {} would be read as a client's file; use --output {}",
        config.display(),
        config.with_extension("yaml").display()
    );
    Ok(())
}

fn gather(
    files: &[PathBuf],
    from: Option<&'static Dialect>,
    process: &Process,
    folder: &Path,
) -> anyhow::Result<Import> {
    let mut importer = Importer::new(process, folder);
    files.iter().try_for_each(|file| importer.read(file, from))?;
    let places = if files.is_empty() { usual_places(process) } else { Vec::new() };
    // Nobody asked for these by name, so one that is broken does not hold up the rest.
    for place in places.iter().filter(|place| place.is_file()) {
        importer.read(place, None).unwrap_or_else(output::warn);
    }
    importer.warnings.iter().for_each(output::warn);
    let import = importer.finish();
    if import.upstreams.is_empty() {
        let tried: Vec<_> = files.iter().chain(&places).map(|file| shortened(file, process)).collect();
        bail!("found no server to import; name a client's config file. Looked in:\n  {}", tried.join("\n  "));
    }
    Ok(import)
}

/// The files to write with their texts, unless one of them is in the way.
fn planned<'a>(
    import: &'a Import,
    config: &'a Path,
    dotenv: &'a Path,
) -> anyhow::Result<Vec<(&'a Path, &'a str)>> {
    let exists = |path: &Path| path.symlink_metadata().is_ok();
    let mut files = vec![(config, &*import.yaml)];
    if !import.variables.is_empty() || !exists(dotenv) {
        files.push((dotenv, &import.dotenv));
    }
    match files.iter().find(|(path, _)| exists(path)) {
        Some((path, _)) => {
            bail!("{} already exists; move it, or give --output a path in another folder", path.display())
        }
        None => Ok(files),
    }
}

/// Creates a file that only its owner can ever read, and that appears whole or not at all.
fn create(folder: &Path, path: &Path, text: &str) -> io::Result<()> {
    fs::create_dir_all(folder)?;
    let mut file = NamedTempFile::new_in(folder)?;
    file.write_all(text.as_bytes())?;
    file.persist_noclobber(path)?;
    Ok(())
}

fn table(upstreams: &[Imported], process: &Process) -> anyhow::Result<()> {
    let width = upstreams.iter().map(|upstream| upstream.name.len()).fold("UPSTREAM".len(), usize::max);
    let row = |name: &str, kind: &str, enabled: &str, files: &str| {
        format!("{name:width$}  {kind:6}  {enabled:7}  {files}")
    };
    output::line(styled(STRONG, row("UPSTREAM", "KIND", "ENABLED", "FROM")))?;
    upstreams.iter().try_for_each(|Imported { name, kind, enabled, files }| {
        let files: Vec<_> = files.iter().map(|file| shortened(file, process)).collect();
        output::line(row(name, kind, if *enabled { "yes" } else { "no" }, &files.join(", ")))
    })
}

fn shortened(path: &Path, process: &Process) -> String {
    let in_home = || Some(Path::new("~").join(path.strip_prefix(process.home_dir.as_ref()?).ok()?));
    let short = path.strip_prefix(&process.working_dir).ok().map(PathBuf::from).or_else(in_home);
    inert(&short.as_deref().unwrap_or(path).to_string_lossy()).to_string()
}
