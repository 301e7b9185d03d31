//! Every kind of bridge, in one place: installing them in a node, and setting one up for an agent.

mod settings;

use keryx_node::Builder;
pub(crate) use settings::{Mode, resolve_settings};

use crate::{a2a, agora, anp, mcp, openapi, program};

/// The bridges of one node, before it has started.
#[derive(Default)]
pub struct Bridges {
    pub(crate) programs: program::Programs,
}

impl Bridges {
    /// Lets the node's agents stand for programs, REST services, and MCP, A2A, ANP and Agora servers.
    pub fn install(&self, builder: Builder) -> Builder {
        builder
            .bridge(program::KIND, self.programs.clone())
            .bridge(mcp::KIND, mcp::McpBridge)
            .bridge(a2a::KIND, a2a::A2aBridge)
            .bridge(anp::KIND, anp::AnpBridge)
            .bridge(agora::KIND, agora::AgoraBridge)
            .bridge(openapi::KIND, openapi::OpenApiBridge)
    }
}
