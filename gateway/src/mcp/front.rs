//! The MCP server that a host talks to, in any revision. It passes each request on.

use std::sync::Arc;

use axum::{
    body::Body,
    extract::Request,
    response::{IntoResponse, Response},
};
use futures::{StreamExt, stream::BoxStream};
use keryx_node::{Address, Agent, Code, Did, Node, Result};
use rmcp::{
    ErrorData, RoleServer, ServerHandler, ServiceExt,
    model::{
        CallToolRequestParams, CallToolResponse, CompleteRequestParams, CompleteResult, DiscoverResult,
        ErrorCode, GetPromptRequestParams, GetPromptResponse, Implementation, InitializeRequestParams,
        InitializeResult, InputRequiredResult, ListPromptsResult, ListResourceTemplatesResult,
        ListResourcesResult, ListToolsResult, PaginatedRequestParams, ReadResourceRequestParams,
        ReadResourceResponse, ServerCapabilities,
    },
    service::{RequestContext, ServerInitializeError},
    transport::{
        StreamableHttpServerConfig, StreamableHttpService, async_rw::AsyncRwTransport,
        streamable_http_server::session::never::NeverSessionManager,
    },
};
use serde::{Serialize, de::DeserializeOwned};
use serde_json::{Value, json};

use super::{CALL, DESCRIBE, Event, Fault, catalog::Catalog, failure::bad_response, lines};
use crate::{
    api::McpRequest,
    http::{Failure, read_body},
    tunnel,
};

/// The most that a node can be set to take as one body. It checks its own limit.
const LONGEST_LINE: usize = 256 << 20;

type Context = RequestContext<RoleServer>;
type Answer<T> = Result<T, ErrorData>;

#[derive(Clone)]
struct Front {
    to: Option<Address>,
    forward: Arc<dyn Fn(McpRequest) -> BoxStream<'static, Event> + Send + Sync>,
}

/// Serves an MCP host on standard input and output, until it hangs up. `forward` takes each request
/// to a node.
pub async fn serve_stdio(
    to: Option<Address>,
    forward: impl Fn(McpRequest) -> BoxStream<'static, Event> + Send + Sync + 'static,
) -> Result<()> {
    let input = lines::mended(tokio::io::stdin(), LONGEST_LINE, lines::whole_characters);
    let transport =
        AsyncRwTransport::new_server(input, tokio::io::stdout()).with_max_line_length(LONGEST_LINE);
    match (Front { to, forward: Arc::new(forward) }).serve(transport).await {
        Ok(running) => running.waiting().await.map(drop).map_err(|error| Code::Internal.because(error)),
        Err(ServerInitializeError::ConnectionClosed(_)) => Ok(()),
        Err(error) => {
            Err(Code::InvalidInput.because(format_args!("standard input is not from an MCP host: {error}")))
        }
    }
}

/// It keeps no session, so a host notices nothing of a restart.
pub(crate) async fn serve_http(node: Node, agent: Agent, to: Did, request: Request) -> Response {
    // rmcp would wait for a body for ever.
    let (head, body) = request.into_parts();
    let request = match read_body(node.limits(), body).await {
        Ok(body) => Request::from_parts(head, Body::from(body)),
        Err(error) => return Failure(error).into_response(),
    };
    // The local API's guard has checked Host and Origin, and on the public address a token is needed.
    let config = StreamableHttpServerConfig::default()
        .with_legacy_session_mode(false)
        .disable_allowed_hosts()
        .with_max_request_body_bytes(node.limits().body_bytes);
    let front = Front {
        to: Some(to.into()),
        forward: Arc::new(move |request| super::answer(&node, &agent, request)),
    };
    let service = StreamableHttpService::new(
        move || Ok(front.clone()),
        Arc::new(NeverSessionManager::default()),
        config,
    );
    service.handle(request).await.map(Body::new)
}

impl Front {
    async fn pass<T: DeserializeOwned>(
        &self,
        method: &str,
        params: impl Serialize,
        context: &Context,
    ) -> Answer<T> {
        let mut params = if let Value::Object(params) = json!(params) { params } else { Default::default() };
        params.insert("_meta".into(), json!(context.meta));
        let mut events = (self.forward)(McpRequest { to: self.to.clone(), method: method.into(), params });
        let outcome = async {
            while let Some(event) = events.next().await {
                match (event, context.meta.get_progress_token()) {
                    (Event::Progress(Value::Object(mut progress)), Some(token)) => {
                        progress.insert("progressToken".into(), json!(token));
                        if let Ok(progress) = crate::json::read(&progress.into()) {
                            let _ = context.peer.notify_progress(progress).await;
                        }
                    }
                    (Event::Progress(_), _) => {}
                    (Event::Result(result), _) => return Ok(result),
                    (Event::Failure(fault), _) => return Err(fault),
                }
            }
            Err(bad_response())
        };
        let outcome = context.ct.run_until_cancelled(outcome).await;
        read(
            outcome
                .unwrap_or_else(|| Err(Code::Cancelled.because("the host gave up").into()))
                .map_err(error)?,
        )
    }

    /// For the methods that may ask the host for input.
    async fn pass_rounds<T, R>(
        &self,
        method: &str,
        params: impl Serialize,
        context: &Context,
        done: fn(T) -> R,
    ) -> Answer<R>
    where
        T: DeserializeOwned,
        R: From<InputRequiredResult>,
    {
        match self.pass::<Value>(method, params, context).await? {
            result if result["resultType"] == "input_required" => {
                read::<InputRequiredResult>(result).map(R::from)
            }
            result => read(result).map(done),
        }
    }

    /// A host drops a server whose greeting fails, so one that is away is greeted for.
    async fn info(&self) -> InitializeResult {
        let request = McpRequest { to: self.to.clone(), method: DESCRIBE.into(), params: Default::default() };
        let described = tunnel::first((self.forward)(request)).await;
        let Some(catalog) = described.ok().and_then(|described| read::<Catalog>(described).ok()) else {
            return self.get_info();
        };
        // Without their flags: no notification or subscription crosses the tunnel.
        let offered = ["tools", "resources", "prompts", "completions"].into_iter();
        let offered =
            offered.filter(|name| catalog.capabilities[name].is_object()).map(|name| (name, json!({})));
        let mut info = self.get_info();
        info.capabilities = read(offered.collect()).unwrap_or(info.capabilities);
        info.server_info = read(catalog.server).unwrap_or(info.server_info);
        info.instructions = catalog.instructions;
        info
    }
}

fn error(Fault { code, message, data }: Fault) -> ErrorData {
    ErrorData::new(ErrorCode(code), message, data)
}

fn read<T: DeserializeOwned>(result: Value) -> Answer<T> {
    crate::json::read(&result).map_err(|_| error(bad_response()))
}

impl ServerHandler for Front {
    fn get_info(&self) -> InitializeResult {
        let capabilities = read(json!({"tools": {}})).unwrap_or_else(|_| ServerCapabilities::default());
        InitializeResult::new(capabilities)
            .with_server_info(Implementation::new("keryx", env!("CARGO_PKG_VERSION")))
    }

    async fn initialize(
        &self,
        request: InitializeRequestParams,
        context: Context,
    ) -> Answer<InitializeResult> {
        context.peer.set_peer_info(request.clone());
        let version = self.negotiate_initialize(&request)?.protocol_version;
        let mut info = self.info().await;
        info.protocol_version = version;
        Ok(info)
    }

    async fn discover(&self, _: Context) -> Answer<DiscoverResult> {
        Ok(DiscoverResult::from_server_info(
            self.supported_protocol_versions().into_owned(),
            self.info().await,
        ))
    }

    async fn list_tools(
        &self,
        _: Option<PaginatedRequestParams>,
        context: Context,
    ) -> Answer<ListToolsResult> {
        read(json!({"tools": self.pass::<Catalog>(DESCRIBE, (), &context).await?.tools}))
    }

    async fn call_tool(&self, params: CallToolRequestParams, context: Context) -> Answer<CallToolResponse> {
        self.pass_rounds(CALL, params, &context, CallToolResponse::Complete).await
    }

    async fn list_resources(
        &self,
        page: Option<PaginatedRequestParams>,
        context: Context,
    ) -> Answer<ListResourcesResult> {
        self.pass("resources/list", page, &context).await
    }

    async fn list_resource_templates(
        &self,
        page: Option<PaginatedRequestParams>,
        context: Context,
    ) -> Answer<ListResourceTemplatesResult> {
        self.pass("resources/templates/list", page, &context).await
    }

    async fn read_resource(
        &self,
        params: ReadResourceRequestParams,
        context: Context,
    ) -> Answer<ReadResourceResponse> {
        self.pass_rounds("resources/read", params, &context, ReadResourceResponse::Complete).await
    }

    async fn list_prompts(
        &self,
        page: Option<PaginatedRequestParams>,
        context: Context,
    ) -> Answer<ListPromptsResult> {
        self.pass("prompts/list", page, &context).await
    }

    async fn get_prompt(
        &self,
        params: GetPromptRequestParams,
        context: Context,
    ) -> Answer<GetPromptResponse> {
        self.pass_rounds("prompts/get", params, &context, GetPromptResponse::Complete).await
    }

    async fn complete(&self, params: CompleteRequestParams, context: Context) -> Answer<CompleteResult> {
        self.pass("completion/complete", params, &context).await
    }
}

#[cfg(test)]
mod tests {
    use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};

    use super::*;
    use crate::testing::{EXACT_NUMBERS, parse};

    #[tokio::test]
    async fn numbers_keep_their_digits_to_and_from_a_host() {
        let numbers = json!({"n": parse(EXACT_NUMBERS)});
        let schema = json!({"type": "object", "properties": {"n": {"const": numbers["n"]}}});
        let catalog = json!({"tools": [{"name": "echo", "inputSchema": schema, "outputSchema": schema}]});
        let forward = move |request: McpRequest| {
            tunnel::once(Ok(match request.method.as_str() {
                CALL => json!({"content": [], "structuredContent": request.params["arguments"]}),
                _ => catalog.clone(),
            }))
        };
        let (host, server) = tokio::io::duplex(1 << 16);
        let (input, output) = tokio::io::split(server);
        let front = Front { to: None, forward: Arc::new(forward) };
        tokio::spawn(async move {
            front.serve(AsyncRwTransport::new_server(input, output)).await.unwrap().waiting().await
        });

        let mut host = BufReader::new(host);
        let mut ask = async |method: &str, params: Value| {
            let request = json!({"jsonrpc": "2.0", "id": method, "method": method, "params": params});
            host.write_all(format!("{request}\n").as_bytes()).await.unwrap();
            let mut line = String::new();
            host.read_line(&mut line).await.unwrap();
            parse(&line)["result"].take()
        };
        let client = json!({"name": "test", "version": "1"});
        ask("initialize", json!({"protocolVersion": "2025-06-18", "capabilities": {}, "clientInfo": client}))
            .await;
        let listed = ask("tools/list", json!({})).await;
        assert_eq!(listed["tools"][0]["inputSchema"], schema);
        assert_eq!(listed["tools"][0]["outputSchema"], schema);
        let called = ask(CALL, json!({"name": "echo", "arguments": numbers})).await;
        assert_eq!(called["structuredContent"]["n"].to_string(), EXACT_NUMBERS);
    }
}
