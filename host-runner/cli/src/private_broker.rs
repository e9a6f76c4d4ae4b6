//! A `nats-server` of the worker's own, for jobs with no broker to set up.
//!
//! Its folder holds the store, the broker's config and log, and `url`, by which other commands find it.

use std::fs::{self, File};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::process::{ExitStatus, Stdio};
use std::time::Duration;

use anyhow::{Context, Result, bail};
use serde_json::{Value, json};
use tokio::process::{Child, ChildStdin, Command};

use crate::files::write_private;

pub const DEFAULT_FOLDER: &str = ".islet";
const URL_FILE: &str = "url";
/// A large store takes a while to open.
const START_TIMEOUT: Duration = Duration::from_mins(5);
/// A broker that a killed worker left needs this long to close its store.
const LOCK_TIMEOUT: Duration = Duration::from_secs(5);

/// Ends the broker when the worker's end of the pipe closes, however the worker ends. Its output holds the lock.
const WRAPPER: &str =
    r#"exec 3<&0; (read _ <&3; kill -TERM $$) >/dev/null 2>&1 & exec "$0" -c "$1" </dev/null 3<&-"#;

pub struct PrivateBroker {
    pub url: String,
    folder: PathBuf,
    child: Child,
    /// Kept apart, since waiting for the child would close it.
    lifeline: Option<ChildStdin>,
}

/// The URL of the broker that a worker runs on `folder`, with its token.
pub fn find(folder: &Path) -> Option<String> {
    let is_running = File::open(folder.join("lock")).is_ok_and(|lock| lock.try_lock_shared().is_err());
    fs::read_to_string(folder.join(URL_FILE)).ok().filter(|_| is_running)
}

/// Debian puts it in /usr/sbin, which is not on a user's PATH.
async fn find_program() -> Result<(&'static str, (u32, u32))> {
    for program in ["nats-server", "/usr/sbin/nats-server"] {
        let Ok(output) = Command::new(program).arg("--version").output().await else { continue };
        let text = String::from_utf8_lossy(&output.stdout);
        let mut numbers =
            text.rsplit('v').next().unwrap_or_default().split('.').map(|it| it.parse().unwrap_or(0));
        let version = (numbers.next().unwrap_or(0), numbers.next().unwrap_or(0));
        if version < (2, 9) {
            bail!("jobs need nats-server 2.9 or later, and {program} says {:?}", text.trim());
        }
        return Ok((program, version));
    }
    bail!(
        "--durable without --nats starts a nats-server, and there is none on PATH; install it (`apt install nats-server` or `brew install nats-server`), or pass --nats URL"
    )
}

fn config(folder: &Path, token: &str, version: (u32, u32)) -> Value {
    let mut jetstream = serde_json::Map::from_iter([("store_dir".to_owned(), json!(folder))]);
    // Earlier versions sync every two minutes, and refuse the setting.
    jetstream.extend((version >= (2, 10)).then(|| ("sync_interval".to_owned(), json!("always"))));
    json!({
        "host": "127.0.0.1",
        "port": -1,
        "ports_file_dir": folder,
        "log_file": folder.join("nats.log"),
        "logfile_size_limit": 10 << 20,
        "authorization": { "token": token },
        "jetstream": jetstream,
    })
}

async fn lock(folder: &Path) -> Result<File> {
    let (lock, started) = (File::create(folder.join("lock"))?, std::time::Instant::now());
    while lock.try_lock().is_err() {
        if started.elapsed() > LOCK_TIMEOUT {
            bail!(
                "another worker is using it; give this one its own --data, or give both one broker with --nats"
            );
        }
        tokio::time::sleep(Duration::from_millis(50)).await;
    }
    Ok(lock)
}

impl PrivateBroker {
    pub async fn start(folder: &Path) -> Result<Self> {
        let program = find_program().await?;
        let started = Self::launch(std::path::absolute(folder)?, program).await;
        started.with_context(|| format!("cannot start a broker in {}", folder.display()))
    }

    async fn launch(folder: PathBuf, (program, version): (&str, (u32, u32))) -> Result<Self> {
        if !folder.exists() {
            fs::DirBuilder::new().recursive(true).mode(0o700).create(&folder)?;
            fs::write(folder.join(".gitignore"), "*\n")?;
        }
        // The store holds prompts and results, and the folder may be one that others can read.
        fs::DirBuilder::new().recursive(true).mode(0o700).create(folder.join("jetstream"))?;
        let lock = lock(&folder).await?;
        let _ = fs::remove_file(folder.join(URL_FILE));
        let (token, config_file) = (uuid::Uuid::new_v4().simple().to_string(), folder.join("nats.conf"));
        write_private(&config_file, format!("{:#}\n", config(&folder, &token, version)).as_bytes())?;
        let mut command = Command::new("/bin/sh");
        // A group of its own, so that Ctrl-C leaves it running for the drain.
        command.args(["-c", WRAPPER, program]).arg(config_file).process_group(0).env_clear();
        command.envs(std::env::var_os("PATH").map(|path| ("PATH", path)));
        let mut child = command.stdin(Stdio::piped()).stdout(lock).spawn()?;
        let mut broker = Self { url: String::new(), lifeline: child.stdin.take(), child, folder };
        let address = tokio::time::timeout(START_TIMEOUT, broker.address())
            .await
            .context("it did not start listening")??;
        broker.url = address.replace("://", &format!("://{token}@"));
        write_private(&broker.folder.join(URL_FILE), broker.url.as_bytes())?;
        if version < (2, 10) {
            tracing::info!("nats-server 2.9 syncs to disk every two minutes; 2.10 and later sync each write");
        }
        Ok(broker)
    }

    async fn address(&mut self) -> Result<String> {
        let ports = self.folder.join(format!("nats-server_{}.ports", self.child.id().unwrap_or_default()));
        loop {
            let listed = fs::read(&ports).ok().and_then(|bytes| serde_json::from_slice::<Value>(&bytes).ok());
            if let Some(address) = listed.as_ref().and_then(|listed| listed.pointer("/nats/0")?.as_str()) {
                let _ = fs::remove_file(&ports);
                return Ok(address.to_owned());
            }
            if let Some(status) = self.child.try_wait()? {
                bail!(self.explain(status));
            }
            tokio::time::sleep(Duration::from_millis(10)).await;
        }
    }

    fn explain(&self, status: ExitStatus) -> String {
        format!("nats-server ended with {status}; see {}", self.folder.join("nats.log").display())
    }

    /// Resolves if the broker ends by itself.
    pub async fn failure(&mut self) -> anyhow::Error {
        match self.child.wait().await {
            Ok(status) => {
                islet_host::Failure::new(islet_host::FailureKind::Host, self.explain(status)).into()
            }
            Err(error) => error.into(),
        }
    }

    /// Waits for it to close its store.
    pub async fn stop(mut self) {
        let _ = fs::remove_file(self.folder.join(URL_FILE));
        self.lifeline = None;
        let _ = tokio::time::timeout(LOCK_TIMEOUT, self.child.wait()).await;
    }
}
