//! Between MCP's tools and skills: their descriptions, requests and results.

use std::collections::BTreeMap;

use keryx_node::{Backend, Skill, SkillError, SkillInfo};
use serde_json::{Value, json};

use super::{catalog, rpc::bad_response, text_result};
use crate::{backend::skill_name, json::items};

/// Marks a tool whose skill takes something other than an object, in the argument `value`.
const WRAPPED: &str = "keryx/wrapped";

/// A server's tools as skills. `backend` is given each tool's own name.
pub(super) fn skills<B: Backend>(tools: &[Value], backend: impl Fn(&str) -> B) -> Vec<Skill> {
    // If two tools come to one skill name, the tool that already had that name wins.
    let mut tools: Vec<_> = tools.iter().collect();
    tools.sort_by_key(|tool| skill_name(catalog::name(tool)) != catalog::name(tool));

    let mut skills = BTreeMap::new();
    for tool in tools {
        let name = skill_name(catalog::name(tool));
        let description = tool["description"].as_str().unwrap_or_default();
        let hints = &tool["annotations"];
        let untyped = Skill::with_backend(&name, description, backend(catalog::name(tool)))
            .read_only(hints["readOnlyHint"] == true)
            .idempotent(hints["idempotentHint"] == true);
        let [input, output] = ["inputSchema", "outputSchema"].map(|field| {
            let mut schema = tool.get(field).cloned().unwrap_or_else(|| json!({}));
            crate::schema::normalize(&mut schema);
            schema
        });
        let typed = untyped.clone().input(input).output(output);
        // A schema that does not compile is left for the server to enforce.
        if let Some(skill) = [typed, untyped].into_iter().find(|skill| skill.check().is_ok()) {
            skills.entry(name).or_insert(skill);
        }
    }
    skills.into_values().collect()
}

/// A tool's result as a skill's reply.
pub(super) fn skill_reply(result: Value) -> Result<Value, SkillError> {
    if result["resultType"] == "input_required" {
        return Err("the tool asks for more input, which only an MCP host can give".into());
    }
    let content = items(&result["content"]);
    if !result["content"].is_array() && result["structuredContent"].is_null() {
        return Err(bad_response("it has no content").message.into());
    }
    if result["isError"] == true {
        let texts: Vec<_> = content.iter().filter_map(|block| block["text"].as_str()).collect();
        return Err(texts.join("\n").into());
    }
    Ok(match (result.get("structuredContent").filter(|structured| !structured.is_null()), content) {
        (Some(structured), _) => structured.clone(),
        (None, [block]) if block["type"] == "text" => block["text"].clone(),
        _ => result["content"].clone(),
    })
}

/// A skill as a tool. MCP's arguments and structured results must be objects.
pub(super) fn tool(skill: &SkillInfo) -> Value {
    let mut tool = json!({
        "name": skill.name,
        "description": skill.description,
        "annotations": {"idempotentHint": skill.idempotent},
    });
    let mut input = skill.input.as_object().cloned().unwrap_or_default();
    if *input.entry("type").or_insert("object".into()) == "object" {
        tool["inputSchema"] = input.into();
    } else {
        // References start at the root, so what they point to must stay there.
        let defs = input.shift_remove("$defs").unwrap_or_else(|| json!({}));
        let definitions = input.shift_remove("definitions");
        tool["inputSchema"] =
            json!({"type": "object", "properties": {"value": input}, "required": ["value"], "$defs": defs});
        if let Some(definitions) = definitions {
            tool["inputSchema"]["definitions"] = definitions;
        }
        tool["_meta"] = json!({WRAPPED: true});
    }
    if skill.output["type"] == "object" && !skill.stream {
        tool["outputSchema"] = skill.output.clone();
    }
    tool
}

/// The arguments of a [`tool`] as its skill's request.
pub(super) fn skill_request(tool: &Value, arguments: Value) -> Value {
    if tool["_meta"][WRAPPED] == true { arguments["value"].clone() } else { arguments }
}

/// A skill's reply as a tool's result.
pub(super) fn tool_result(reply: Value) -> Value {
    let text = reply.as_str().map_or_else(|| reply.to_string(), Into::into);
    let mut result = text_result(text, false);
    if reply.is_object() {
        result["structuredContent"] = reply;
    }
    result
}

#[cfg(test)]
mod tests {
    use futures::{
        StreamExt,
        stream::{self, BoxStream},
    };
    use keryx_node::Context;

    use super::*;
    use crate::testing::{EXACT_NUMBERS, OfflineNode, parse};

    struct Silent;

    impl Backend for Silent {
        fn call(&self, _: Value, _: Context) -> BoxStream<'static, Result<Value, SkillError>> {
            stream::empty().boxed()
        }
    }

    fn skill(input: Value, output: Value) -> SkillInfo {
        let skill = json!({"name": "add", "description": "Adds", "input": input, "output": output, "idempotent": true, "stream": false});
        crate::json::read(&skill).unwrap()
    }

    /// What an agent that stands for these tools has on its card.
    async fn on_card(tools: &[Value]) -> Vec<SkillInfo> {
        let offline = OfflineNode::start().await;
        let agent = offline.node.default_agent();
        for skill in skills(tools, |_| Silent) {
            agent.serve(skill).await.unwrap();
        }
        agent.info().await.unwrap().card.skills
    }

    #[tokio::test]
    async fn a_tool_becomes_a_skill_with_its_schemas_and_their_digits() {
        let schema = json!({"type": "object", "properties": {"n": {"enum": parse(EXACT_NUMBERS)}}});
        let tool = json!({
            "name": "add",
            "description": "Adds",
            "inputSchema": schema,
            "outputSchema": schema,
            "annotations": {"readOnlyHint": true},
        });
        let mut shown = on_card(&[tool]).await;
        assert!(shown[0].protocol.take().is_some());
        assert_eq!(shown, [skill(schema.clone(), schema)]);
    }

    #[tokio::test]
    async fn a_tool_keeps_its_name_in_a_clash_and_survives_a_bad_schema() {
        let skills = on_card(&[
            json!({"name": "a/b", "description": "renamed", "inputSchema": {}}),
            json!({"name": "a_b", "description": "original", "inputSchema": {"type": 5}}),
        ])
        .await;
        let [skill] = &skills[..] else { panic!("{skills:?}") };
        assert_eq!([&skill.name, &skill.description], ["a_b", "original"]);
        assert_eq!(skill.input, json!({}));
        assert!(!skill.idempotent);
    }

    #[test]
    fn a_result_gives_its_structured_content_or_else_its_one_text_or_else_its_blocks() {
        let text = json!({"type": "text", "text": "3"});
        let image = json!({"type": "image", "data": "AA==", "mimeType": "image/png"});
        let reply = |result| skill_reply(result).unwrap();
        assert_eq!(reply(json!({"content": [text], "structuredContent": {"sum": 3}})), json!({"sum": 3}));
        assert_eq!(reply(json!({"content": [text]})), "3");
        assert_eq!(reply(json!({"content": [text, image]})), json!([text, image]));
    }

    #[test]
    fn a_failed_unfinished_or_malformed_result_fails_the_skill() {
        let error = |result| skill_reply(result).unwrap_err().to_string();
        assert_eq!(error(json!({"isError": true, "content": [{"text": "a"}, {"text": "b"}]})), "a\nb");
        assert!(error(json!({"resultType": "input_required"})).contains("more input"));
        assert!(error(json!({"content": "a"})).contains("not what MCP says"));
    }

    #[test]
    fn a_skill_that_takes_an_object_becomes_a_tool_with_the_same_schemas() {
        let schema = json!({"type": "object", "properties": {"n": {"enum": parse(EXACT_NUMBERS)}}});
        let converted = tool(&skill(schema.clone(), schema.clone()));
        let expected = json!({
            "name": "add",
            "description": "Adds",
            "annotations": {"idempotentHint": true},
            "inputSchema": schema,
            "outputSchema": schema,
        });
        assert_eq!(converted, expected);
        assert_eq!(skill_request(&converted, json!({"value": 1})), json!({"value": 1}));
        assert_eq!(tool(&skill(json!({}), json!({})))["inputSchema"], json!({"type": "object"}));
    }

    #[test]
    fn any_other_request_is_wrapped_and_its_references_still_resolve() {
        for keyword in ["$defs", "definitions"] {
            let items = json!({"$ref": format!("#/{keyword}/item")});
            let input = json!({"type": "array", "items": items, keyword: {"item": {"type": "integer"}}});
            let converted = tool(&skill(input, json!({})));
            let schema = &converted["inputSchema"];
            assert_eq!(schema["required"], json!(["value"]));
            assert_eq!(schema["properties"]["value"], json!({"type": "array", "items": items}));
            assert_eq!(schema.pointer(&format!("/{keyword}/item")), Some(&json!({"type": "integer"})));
            assert_eq!(skill_request(&converted, json!({"value": [1]})), json!([1]));
        }
    }

    #[test]
    fn only_a_single_object_has_an_output_schema() {
        let mut streaming = skill(json!({}), json!({"type": "object"}));
        streaming.stream = true;
        assert_eq!(tool(&streaming).get("outputSchema"), None);
        assert_eq!(tool(&skill(json!({}), json!({"type": "string"}))).get("outputSchema"), None);
    }

    #[test]
    fn a_reply_is_text_and_if_it_is_an_object_structured_too() {
        assert_eq!(
            tool_result(json!("hi")),
            json!({"content": [{"type": "text", "text": "hi"}], "isError": false})
        );
        let text = format!(r#"{{"n":{EXACT_NUMBERS}}}"#);
        let result = tool_result(parse(&text));
        assert_eq!(result["content"][0]["text"], text);
        assert_eq!(result["structuredContent"].to_string(), text);
    }
}
