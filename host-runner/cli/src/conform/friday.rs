//! The Friday route: each run is a real bridge process on a real broker, and this process is its daemon.

use std::path::Path;
use std::process::{Command, Stdio};

use anyhow::{Context, Result, bail, ensure};
use async_nats::{Client, ConnectOptions, Subscriber};
use futures::StreamExt;
use futures::stream::FuturesUnordered;
use islet_host::config::{Config, HttpRoute};
use islet_worker::broker;
use serde_json::{Map, Value};

use super::case::Case;
use super::script::Script;
use super::{Observed, daemon, exact};

/// That of the broker which Friday's daemon starts. Cases fill it, and overflow it.
const MAX_PAYLOAD: usize = 8 << 20;

pub struct Friday {
    client: Client,
    url: String,
}

impl Friday {
    pub async fn connect(url: &str) -> Result<Self> {
        let client = broker::connect(url, ConnectOptions::new()).await?;
        ensure!(
            client.max_payload() == MAX_PAYLOAD,
            "the cases need a broker like Friday's; put `max_payload: {MAX_PAYLOAD}` in its config file"
        );
        Ok(Self { client, url: url.to_owned() })
    }

    pub async fn observe(&self, component: &Path, case: &Case, mut config: Config) -> Result<Observed> {
        let session = uuid::Uuid::new_v4().to_string();
        let request = case.request();
        // One subscription for calls, events and the reply keeps them in the order sent.
        let (variable, subject) = match request {
            Some(_) => ("FRIDAY_SESSION_ID", format!("*.{session}.>")),
            None => ("FRIDAY_VALIDATE_ID", format!("agents.validate.{session}")),
        };
        let mut messages = self.client.subscribe(subject).await?;
        ensure!(broker::round_trip(&self.client).await, "the broker has gone");

        let folder = tempfile::tempdir()?;
        let (config_file, log_file) = (folder.path().join("islet.toml"), folder.path().join("log"));
        config.friday.http = HttpRoute::Daemon;
        std::fs::write(&config_file, config.to_toml()?)?;
        let mut command = Command::new(std::env::current_exe()?);
        command.arg("friday").arg("--config").arg(config_file).arg("--").arg(component);
        command.env_remove("FRIDAY_VALIDATE_ID").env(variable, &session).env("NATS_URL", &self.url);
        command.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(std::fs::File::create(&log_file)?);
        let mut bridge = tokio::process::Command::from(command).kill_on_drop(true).spawn()?;
        // The bridge takes a closed stdin for the daemon's death, and `wait` would close it.
        let _stdin = bridge.stdin.take();

        let script = Script::new(case);
        let exchange = async {
            match request {
                Some(request) => self.execute(&session, request, &script, messages).await,
                None => {
                    let registration = messages.next().await.context("the broker has gone")?.payload;
                    Ok(Map::from_iter([(
                        "metadata".to_owned(),
                        exact::parse(str::from_utf8(&registration)?)?,
                    )]))
                }
            }
        };
        let crash = async {
            match bridge.wait().await? {
                status if status.success() => std::future::pending().await,
                status => bail!("the bridge ended with {status}"),
            }
        };
        // The run's own timeout comes first, and says more.
        let reply_timeout = config.limits.timeout().0.saturating_mul(2);
        let facts = tokio::select! {
            facts = tokio::time::timeout(reply_timeout, exchange) => facts.context("the bridge gave no reply").flatten(),
            crashed = crash => crashed,
        };
        let log = std::fs::read_to_string(log_file)? + &script.closed_gates();
        Ok(Observed { facts: facts.map_err(|fault| anyhow::anyhow!("{fault:#}\n{log}"))?, log })
    }

    async fn execute(
        &self,
        session: &str,
        request: String,
        script: &Script,
        mut messages: Subscriber,
    ) -> Result<Map<String, Value>> {
        let mut answers = FuturesUnordered::new();
        loop {
            let message = tokio::select! {
                biased;
                Some(published) = answers.next() => {
                    published?;
                    continue;
                }
                message = messages.next() => message.context("the broker has gone")?,
            };
            let topic = message.subject.splitn(3, '.').last().unwrap_or_default().to_owned();
            match (topic.as_str(), message.reply) {
                ("ready", _) => {
                    let (subject, inbox) =
                        (format!("agents.{session}.execute"), format!("_INBOX.{session}.reply"));
                    self.client.publish_with_reply(subject, inbox, request.clone().into()).await?;
                }
                ("stream", _) => script.note_event(str::from_utf8(&message.payload)?),
                ("reply", _) => return script.observation(serde_json::from_slice(&message.payload)?, None),
                ("execute", _) => {}
                (_, Some(inbox)) => {
                    answers.push(async move {
                        let answer =
                            daemon::answer(script, &topic, str::from_utf8(&message.payload)?).await?;
                        anyhow::Ok(self.client.publish(inbox, exact::text(&answer).into()).await?)
                    });
                }
                (_, None) => bail!("the bridge published on {}", message.subject),
            }
        }
    }
}
