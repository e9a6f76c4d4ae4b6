//! Rust agents, built by Cargo.

use std::env;
use std::io::{BufRead, BufReader, ErrorKind, Seek};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::{Context, Result, anyhow, bail, ensure};
use serde::Deserialize;

use super::workshop::Step;
use super::{Built, Form, programs};

const TARGET: &str = "wasm32-wasip2";
/// Cargo right-aligns the verb of a status line to this column.
const STATUS_WIDTH: usize = 12;

/// Cargo alone decides what is stale, since only it knows every file, variable and setting that counts.
pub fn build(source: &Path, form: Form) -> Result<Built> {
    let package = Package::read(source)?;
    let mut compiled = package.compile(form)?;
    if let Compiled::LacksTarget(_) = compiled {
        add_target(source)?;
        compiled = package.compile(form)?;
    }
    let component = match compiled {
        Compiled::Component(component) => component,
        Compiled::LacksTarget(error) => return Err(error),
    };
    Ok(Built { inputs: inputs(&component), ..Built::component(component) })
}

/// Cargo lists the files that it read beside the component as a Makefile rule, with a backslash before each space in a path.
fn inputs(component: &Path) -> Vec<PathBuf> {
    let rule =
        std::fs::read_to_string(component.with_extension("d")).unwrap_or_default().replace("\\ ", "\0");
    rule.trim_end().split(' ').skip(1).map(|path| path.replace('\0', " ").into()).collect()
}

/// Runs in the source folder, so that it changes the toolchain that Cargo picks there.
fn add_target(source: &Path) -> Result<()> {
    let _step = Step::new(&format!("Adding Rust's {TARGET} target for {}", source.display()));
    let mut rustup = Command::new("rustup");
    rustup.args(["target", "add", TARGET]).current_dir(source);
    let added = programs::run(&mut rustup, None, "install the target the way that you installed Rust");
    added
        .map(drop)
        .with_context(|| format!("Rust lacks the {TARGET} target, and `rustup target add {TARGET}` failed"))
}

/// Panic messages name their files, which would put the builder's home in the component and make its bytes differ.
/// Cargo adds these flags to the user's own `build.rustflags`, and drops them if other flags are set.
fn without_home_paths() -> String {
    let homes =
        [("CARGO_HOME", ".cargo"), ("RUSTUP_HOME", ".rustup")].into_iter().filter_map(|(variable, name)| {
            let home =
                env::var_os(variable).map(PathBuf::from).or_else(|| Some(env::home_dir()?.join(name)))?;
            Some(format!("--remap-path-prefix={}={name}", home.to_str()?))
        });
    format!("build.rustflags={}", toml::Value::from(homes.collect::<Vec<_>>()))
}

enum Compiled {
    Component(PathBuf),
    /// The one failure that can be mended here.
    LacksTarget(anyhow::Error),
}

struct Package<'a> {
    folder: &'a Path,
    manifest: PathBuf,
    name: String,
    /// Cargo would pick those. Otherwise the package goes unnamed, since a dependency may share its name.
    has_default_members: bool,
}

impl<'a> Package<'a> {
    /// Refuses what cannot give a component, before Cargo spends minutes on it.
    fn read(folder: &'a Path) -> Result<Self> {
        let path = folder.join("Cargo.toml");
        let unreadable = || format!("cannot read {}", path.display());
        let text = std::fs::read_to_string(&path).with_context(unreadable)?;
        let manifest: toml::Value = toml::from_str(&text).with_context(unreadable)?;
        let Some(package) = manifest.get("package") else {
            bail!(
                "{} has no [package]; if it is a workspace, give the folder of the agent's crate",
                path.display()
            );
        };
        let crate_types =
            manifest.get("lib").and_then(|lib| lib.get("crate-type").or(lib.get("crate_type"))?.as_array());
        ensure!(
            crate_types.is_some_and(|types| types.contains(&"cdylib".into())),
            "{} makes no component; put the agent in src/lib.rs and add:\n[lib]\ncrate-type = [\"cdylib\"]",
            path.display(),
        );
        Ok(Self {
            folder,
            manifest: path.canonicalize().with_context(unreadable)?,
            name: package.get("name").and_then(toml::Value::as_str).unwrap_or_default().to_owned(),
            has_default_members: manifest
                .get("workspace")
                .is_some_and(|it| it.get("default-members").is_some()),
        })
    }

    /// Both forms share their compiled dependencies, and differ in how hard the agent's own code is optimised.
    fn command(&self, form: Form) -> Command {
        let mut cargo = Command::new("cargo");
        cargo.current_dir(self.folder).args(["rustc", "--lib", "--release", "--target", TARGET]);
        cargo.args(["--color", "never", "--message-format", "json-render-diagnostics"]);
        cargo.arg("--config").arg(without_home_paths());
        if self.has_default_members {
            cargo.args(["--package", &self.name]);
        }
        if form == Form::Dev {
            // No optimisation would compile faster still, but leave the host far more code to compile.
            cargo.arg("--config").arg(format!("profile.release.package.{:?}.incremental=true", self.name));
            cargo.args(["--", "-Copt-level=s", "-Clto=off"]);
        }
        cargo
    }

    fn compile(&self, form: Form) -> Result<Compiled> {
        // A file cannot fill up and stall Cargo while its stderr is being read.
        let mut messages = tempfile::tempfile().context("cannot make a temporary file")?;
        let mut cargo = self.command(form);
        cargo.stdin(Stdio::null()).stdout(messages.try_clone()?).stderr(Stdio::piped());
        let mut cargo = match cargo.spawn() {
            Err(error) if error.kind() == ErrorKind::NotFound => {
                bail!("cannot find cargo; install Rust from https://rustup.rs")
            }
            spawned => spawned.context("cannot run cargo")?,
        };
        let report =
            cargo.stderr.take().map(|stderr| self.follow(BufReader::new(stderr))).unwrap_or_default();
        let status = cargo.wait()?;
        let diagnostics = report.diagnostics.trim();
        if !status.success() {
            ensure!(!diagnostics.is_empty(), "cargo failed: {status}");
            let error = anyhow!("cannot build {}\n{diagnostics}", self.folder.display());
            let lacks_target = diagnostics.contains(&format!("the `{TARGET}` target may not be installed"));
            return if lacks_target { Ok(Compiled::LacksTarget(error)) } else { Err(error) };
        }
        // Cargo repeats old warnings on each run; once for each change is enough.
        if report.step.is_some() && !diagnostics.is_empty() {
            tracing::info!("{diagnostics}");
        }
        messages.rewind()?;
        self.component(BufReader::new(messages)).map(Compiled::Component)
    }

    /// Reads Cargo's stderr to its end. Progress shows only once there is work, so an unchanged agent is quiet.
    fn follow(&self, stderr: impl BufRead) -> Report {
        let mut report = Report::default();
        for line in stderr.split(b'\n').map_while(Result::ok) {
            let line = String::from_utf8_lossy(&line);
            match status_verb(&line) {
                None => report.diagnostics.extend([&line, "\n"]),
                Some("Finished" | "Fresh") => {}
                Some("Blocking") if line.contains("package cache") => {}
                Some("Blocking") => tracing::info!("Waiting for another Cargo build to finish"),
                Some(_) => {
                    let label = || Step::new(&format!("Building {}", self.folder.display()));
                    report.step.get_or_insert_with(label).report(line.trim());
                }
            }
        }
        report
    }

    /// The package's own `.wasm`. A dependency may be a `cdylib` too.
    fn component(&self, messages: impl BufRead) -> Result<PathBuf> {
        #[derive(Deserialize)]
        struct Artifact {
            manifest_path: PathBuf,
            filenames: Vec<PathBuf>,
        }
        // Other messages lack these fields, and a macro may print lines that are not JSON.
        let lines = messages.split(b'\n').map_while(Result::ok);
        lines
            .filter_map(|line| serde_json::from_slice::<Artifact>(&line).ok())
            .filter(|artifact| artifact.manifest_path.canonicalize().is_ok_and(|path| path == self.manifest))
            .flat_map(|artifact| artifact.filenames)
            .find(|file| file.extension().is_some_and(|extension| extension == "wasm"))
            .with_context(|| format!("Cargo made no .wasm file for {}", self.manifest.display()))
    }
}

#[derive(Default)]
struct Report {
    step: Option<Step>,
    diagnostics: String,
}

/// The verb of a line such as `   Compiling serde v1.0.0`.
fn status_verb(line: &str) -> Option<&str> {
    let (verb, rest) = line.split_at_checked(STATUS_WIDTH)?;
    let verb = verb.strip_prefix(' ')?.trim_start();
    let is_verb = verb.starts_with(char::is_uppercase) && verb.chars().all(char::is_alphabetic);
    (is_verb && rest.starts_with(' ')).then_some(verb)
}
