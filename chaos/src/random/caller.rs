//! What each of the workload's programs has: ways to call the cluster, and its own dice.

use std::cell::{Cell, RefCell};
use std::ops::Range;
use std::rc::Rc;
use std::time::Duration;

use fastrand::Rng;
use heddle_api::client::{Client, Error, addressed, json_request, read_json};
use heddle_api::{BaseUrl, header};
use heddle_host::Transport;
use http::Method;
use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::time::{sleep, timeout};

use super::pick;
use crate::{Records, Trace, World};

const CALL_TIMEOUT: Duration = Duration::from_secs(4);
const RETRY_PAUSE: Duration = Duration::from_millis(200);

pub struct Caller {
    pub rng: Rng,
    /// The shipped one, as the admin.
    pub client: Client,
    pub records: Rc<RefCell<Records>>,
    pub trace: Trace,
    transport: Transport,
    servers: Vec<BaseUrl>,
    is_over: Rc<Cell<bool>>,
}

impl Caller {
    pub fn new(world: &World, mut rng: Rng, is_over: Rc<Cell<bool>>) -> Self {
        let (host, mut servers) =
            (world.clients_host(), Vec::from_iter(world.founders().into_values()));
        rng.shuffle(&mut servers);
        let client = Client::new(host.clone(), servers.clone());
        let client = client.with_user("admin".parse().expect("it is a name"));
        let (records, trace) = (world.records().clone(), world.trace().clone());
        Self { rng, client, records, trace, transport: Transport::new(host), servers, is_over }
    }

    /// Waits for a while, and says whether the workload goes on.
    pub async fn pause(&mut self, ms: Range<u64>) -> bool {
        sleep(Duration::from_millis(self.rng.u64(ms))).await;
        !self.is_over.get()
    }

    /// `None` if it is not known what came of the call.
    pub async fn attempt<T>(
        call: impl Future<Output = Result<T, Error>>,
    ) -> Option<Result<T, Error>> {
        match timeout(CALL_TIMEOUT, call).await.ok()? {
            Err(Error::Unreachable(_)) => None,
            Err(Error::Refused(problem)) if problem.status == 503 => None,
            Err(Error::Refused(problem)) if problem.status < 500 => {
                Some(Err(Error::Refused(problem)))
            }
            // A server whose disk has failed may say so before it exits.
            Err(Error::Refused(_)) => None,
            Err(error) => panic!("a call has gone wrong: {error}"),
            Ok(answer) => Some(Ok(answer)),
        }
    }

    /// Repeats a call until it is carried out or refused.
    pub async fn persist<T>(
        &self,
        call: impl AsyncFn(&Client) -> Result<T, Error>,
    ) -> Result<T, Error> {
        loop {
            match Self::attempt(call(&self.client)).await {
                Some(outcome) => return outcome,
                None => sleep(RETRY_PAUSE).await,
            }
        }
    }

    /// Sends one request to any server, as curl would through a load balancer. `None` unless that
    /// succeeds, with an answer that claims to be current.
    pub async fn send<T: DeserializeOwned>(
        &mut self,
        method: Method,
        path: &str,
        body: &impl Serialize,
    ) -> Option<T> {
        let joint = if path.contains('?') { '&' } else { '?' };
        let request = json_request(method, &format!("{path}{joint}user.name=admin"), body);
        let mut request = addressed(&request, &pick(&mut self.rng, &self.servers));
        if request.method() == Method::GET {
            request.body_mut().clear();
        }
        let patience = Duration::from_millis(pick(&mut self.rng, &[300, 1500, 3000]));
        let response = self.transport.call(request, patience).await.ok()?;
        (!response.headers().contains_key(header::STALE)).then(|| read_json(response).ok())?
    }
}
