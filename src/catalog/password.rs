//! Asks for the password that a source's address lacks.

use std::sync::Arc;

use async_trait::async_trait;
use farjoin_connector::{Connection, Connector, Error, Result, Secret, run_blocking};
use parking_lot::Mutex;

type Ask = Arc<dyn Fn(&str) -> Option<Secret> + Send + Sync>;

/// Whom a database asks, if anyone.
#[derive(Clone, Default)]
pub(crate) struct Prompt(Arc<Mutex<Option<Ask>>>);

impl Prompt {
    pub fn set(&self, ask: Ask) {
        *self.0.lock() = Some(ask);
    }
}

/// A connector that keeps the first password that works, in memory only.
pub(super) struct Prompting {
    source: Arc<str>,
    given: Arc<dyn Connector>,
    prompt: Prompt,
    /// Locked while someone is being asked.
    answered: tokio::sync::Mutex<Option<Arc<dyn Connector>>>,
}

impl Prompting {
    pub fn new(source: &str, given: Arc<dyn Connector>, prompt: &Prompt) -> Self {
        Self { source: source.into(), given, prompt: prompt.clone(), answered: Default::default() }
    }
}

impl std::fmt::Debug for Prompting {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.given.fmt(f)
    }
}

#[async_trait]
impl Connector for Prompting {
    async fn connect(&self) -> Result<Box<dyn Connection>> {
        let known = self.answered.lock().await.clone();
        let refusal = match known.as_ref().unwrap_or(&self.given).connect().await {
            Err(refusal @ Error::NeedsPassword(_)) => refusal,
            outcome => return outcome,
        };
        let mut answered = self.answered.lock().await;
        if let Some(connector) = &*answered {
            return connector.connect().await;
        }
        let (source, ask) = (Arc::clone(&self.source), self.prompt.0.lock().clone());
        let password = run_blocking(move || Ok(ask.and_then(|ask| ask(&source)))).await?;
        let connector = password.and_then(|password| self.given.with_password(password)).ok_or(refusal)?;
        connector.connect().await.inspect(|_| *answered = Some(connector.clone()))
    }

    fn is_nearby(&self) -> bool {
        self.given.is_nearby()
    }
}
