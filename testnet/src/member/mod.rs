//! One running node of a testnet, and the orders that it takes, in this process or another.

pub(crate) mod group;
pub(crate) mod process;
pub(crate) mod rpc;

use std::{net::SocketAddr, path::PathBuf, sync::Arc, time::Duration};

use futures::{StreamExt, TryStreamExt, stream};
use keryx_gateway::{Bridges, Gateway};
use keryx_node::{
    AgentOptions, AnsweredBy, Builder, Code, Did, Hash, Limits, Node, Result, State, Timestamp,
    negotiation::{Program, Thresholds},
    unstable::{self, Hooks, Misbehaviour, Wire},
};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::{
    Negotiation,
    agora::{self, Querier},
    fabric::{Condition, Fabric, Port},
    model_handle::ModelHandle,
    notes::{Note, Notebook},
    roles::Role,
    scenario::workload::{self, Question},
};

/// Agents that one node publishes at once.
const PUBLISHING: usize = 4;

#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct Spec {
    pub(crate) home: PathBuf,
    pub(crate) seed: Hash,
    pub(crate) network: String,
    pub(crate) socket: SocketAddr,
    pub(crate) hidden: bool,
    pub(crate) quic: bool,
    pub(crate) join: Vec<String>,
    pub(crate) serve: Vec<String>,
    pub(crate) limits: Limits,
    pub(crate) negotiation: Negotiation,
    /// A program and its arguments, if that decides in its place.
    pub(crate) policy: Vec<String>,
    /// Where that program runs.
    pub(crate) folder: PathBuf,
    pub(crate) has_model: bool,
    pub(crate) api: bool,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) enum Order {
    /// Its socket, and the address to join it by.
    Address,
    /// Adds these agents, and waits until each is published. The DIDs are those of all services.
    Populate(Vec<Role>, Vec<Did>),
    Published,
    /// The sequence of its default agent's record.
    Sequence,
    /// Publishes a newer record of its default agent.
    Update,
    Probe(Did),
    Call {
        to: Did,
        skill: String,
        request: Value,
        patience: Duration,
    },
    /// Gives whether the message reached the state in time. An error means that it was not queued.
    Send {
        to: Did,
        text: String,
        wait: State,
        patience: Duration,
    },
    /// The text of every message that it has had.
    Inbox,
    Group(group::GroupOrder),
    Find(String),
    Query {
        to: Did,
        task: usize,
        request: Value,
        patience: Duration,
    },
    /// A line of a workload.
    Put {
        to: Did,
        question: Question,
        patience: Duration,
    },
    PolicyWarning,
    Misbehave(Misbehaviour),
    Conditions(Vec<(SocketAddr, Condition)>),
    /// What it has noted since it was last asked, once it has finished learning.
    Notes,
}

/// The answer to a query. A question back is the result's field `question`.
#[derive(Serialize, Deserialize)]
pub(crate) struct Reply {
    pub(crate) result: Value,
    pub(crate) by_routine: bool,
}

pub(crate) struct Member {
    pub(crate) node: Node,
    gateway: Mutex<Option<Gateway>>,
    socket: SocketAddr,
    port: Option<Arc<Port>>,
    fabric: Arc<Fabric>,
    querier: Querier,
}

impl Member {
    pub(crate) async fn start(spec: Spec, fabric: Arc<Fabric>, model: ModelHandle) -> Result<Self> {
        let unbound =
            |error| Code::InvalidInput.because(format_args!("cannot listen on {}: {error}", spec.socket));
        let port = if spec.quic { None } else { Some(fabric.open(spec.socket).await.map_err(unbound)?) };
        let notes = Notebook::default();
        let noting = notes.clone();
        let negotiated = move |to, ok, took| {
            noting.add(Note { is_negotiation: true, to, ok, by_routine: false, took, at: Timestamp::now() })
        };
        let wire = port.clone().map(|port| port as Arc<dyn Wire>);
        let socket = wire.as_ref().map_or(spec.socket, |wire| wire.address());
        let mut builder = Node::builder(&spec.home)
            .hooks(Hooks {
                seed: Some(spec.seed),
                wire,
                frugal: true,
                unlocked: !spec.api,
                negotiated: Some(Box::new(negotiated)),
            })
            .network(&spec.network)
            .limits(spec.limits)
            .listen(&if spec.hidden { "none".into() } else { socket.to_string() })
            .negotiation(match spec.negotiation {
                Negotiation::Keryx => Thresholds::KERYX,
                Negotiation::Paper => Thresholds::PAPER,
                Negotiation::Never | Negotiation::Natural => Thresholds::NEVER,
            });
        builder = spec.join.iter().fold(builder, |builder, address| builder.join(address));
        for service in &spec.serve {
            builder = builder.serve(service.parse()?);
        }
        if !spec.policy.is_empty() {
            builder = builder.negotiation(Program::new(&spec.policy, &spec.folder)?);
        }
        if spec.has_model {
            builder = builder.model(model.clone());
        }
        let (node, gateway) =
            if spec.api { with_api(builder).await? } else { (builder.start().await?, None) };
        let querier = Querier { model, notes, in_words: spec.negotiation == Negotiation::Natural };
        Ok(Self { node, gateway: Mutex::new(gateway), socket, port, fabric, querier })
    }

    pub(crate) async fn execute(&self, order: Order) -> Result<Value> {
        let node = &self.node;
        let agent = self.node.default_agent();
        Ok(match order {
            Order::Address => json!(self.address()),
            Order::Populate(roles, services) => {
                let each = stream::iter(roles).map(Ok);
                json!(each.try_for_each_concurrent(PUBLISHING, |role| self.add_agent(role, &services)).await?)
            }
            Order::Published => json!(agent.published().await?),
            Order::Sequence => json!(unstable::sequence(&agent)),
            Order::Update => {
                agent.update(AgentOptions::default().description(&Timestamp::now().to_string())).await?;
                json!(agent.published().await?)
            }
            Order::Probe(did) => json!(unstable::probe(node, did).await?),
            Order::Call { to, skill, request, patience } => {
                json!(agent.call(to, &skill, request).timeout(patience).await?)
            }
            Order::Send { to, text, wait, patience } => {
                let waited = agent.wait(agent.send(to, text).await?.id, wait);
                json!(tokio::time::timeout(patience, waited).await.is_ok_and(|sent| sent.is_ok()))
            }
            Order::Inbox => {
                agent.unread().map_ok(|mail| json!(mail.text())).try_collect::<Vec<_>>().await?.into()
            }
            Order::Group(order) => group::execute(&agent, order).await?,
            Order::Find(words) => node.find(&words).await?.iter().map(|found| json!(found.did)).collect(),
            Order::Query { to, task, request, patience } => {
                let (result, by_routine) =
                    self.querier.query(&agent, to, task, request, |call| call.timeout(patience)).await?;
                json!(Reply { result, by_routine })
            }
            Order::Put { to, question, patience } => {
                let call = match question {
                    Question::Task { task, request } => {
                        agent.call_task(to, &workload::task_of(&task)?, request)
                    }
                    Question::Ask(text) => agent.ask(to, &text),
                };
                let answer = call.timeout(patience).await?;
                let result =
                    answer.question.map_or(answer.result, |question| json!({"question": question.text}));
                json!(Reply { result, by_routine: answer.answered_by == AnsweredBy::Routine })
            }
            Order::PolicyWarning => json!(unstable::policy_warning(node)),
            Order::Misbehave(misbehaviour) => json!(unstable::misbehave(node, misbehaviour).await?),
            Order::Conditions(conditions) => json!(self.fabric.set(&conditions)),
            Order::Notes => {
                unstable::studied(node).await;
                json!(self.querier.notes.take())
            }
        })
    }

    pub(crate) async fn stop(&self) {
        if let Some(port) = &self.port {
            port.shut().await;
        }
        self.node.close().await;
        let gateway = self.gateway.lock().take();
        if let Some(gateway) = gateway {
            gateway.close().await;
        }
    }

    fn address(&self) -> (SocketAddr, Option<String>) {
        let address = self.node.addresses().into_iter().find(|address| !address.contains("p2p-circuit"));
        let port = address.as_ref().and_then(|address| address.split('/').nth(4)?.parse().ok());
        (SocketAddr::new(self.socket.ip(), port.unwrap_or(self.socket.port())), address)
    }

    async fn add_agent(&self, role: Role, services: &[Did]) -> Result<()> {
        let agent = match self.node.agent(&role.name) {
            Ok(agent) => agent,
            Err(_) => self.node.add_agent(&role.name, role.options()).await?,
        };
        for skill in role.skills().into_iter().chain(agora::skills(&agent, services, &self.querier)) {
            agent.serve(skill).await?;
        }
        agent.published().await
    }
}

async fn with_api(builder: Builder) -> Result<(Node, Option<Gateway>)> {
    let bridges = Bridges::default();
    let node = bridges.install(builder).start().await?;
    match Gateway::start(node.clone(), bridges, keryx_gateway::Options::default()).await {
        Ok(gateway) => Ok((node, Some(gateway))),
        Err(error) => {
            node.close().await;
            Err(error)
        }
    }
}
