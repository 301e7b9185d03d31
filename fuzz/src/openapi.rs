//! An OpenAPI document or an `agents.json`, and the text that a caller gives its operations.

use keryx_gateway::unstable::openapi_urls;
use serde_json::json;

const SERVER: &str = "https://api.example/";

/// The first line is the caller's text, and the rest the document. No document leads a request away from the
/// server that the operator named, and no text adds a segment to its path or a fragment.
pub fn check(input: &[u8]) -> bool {
    let Some(end) = input.iter().position(|byte| *byte == b'\n') else { return false };
    let text = String::from_utf8_lossy(&input[..end]);
    let document = &input[end + 1..];
    let values = [json!("plain"), json!(text), json!([text, text]), json!({&*text: text})];
    let Some(operations) = openapi_urls(document, SERVER, &values) else { return false };
    for urls in operations {
        let segments = |url: &String| url.split('?').next().unwrap().matches('/').count();
        let mut sent = urls.iter().flatten();
        assert!(sent.clone().all(|url| url.starts_with(SERVER) && !url.contains('#')), "{urls:?}");
        let expected = sent.clone().next().map(segments);
        assert!(sent.all(|url| Some(segments(url)) == expected), "{urls:?}");
    }
    true
}

/// A document in YAML, and one in JSON that is also the source of its own flow.
pub fn seeds() -> Vec<Vec<u8>> {
    let yaml = "a.b
openapi: 3.0.3
servers: [{url: '/{v}', variables: {v: {default: v1}}}]
paths:
  /a/{id}:
    parameters: [{name: id, in: path, style: label, explode: true}]
    post:
      parameters: [{name: q, in: query, schema: &node {$ref: '#/x/Node'}}, {name: c, in: cookie}]
      requestBody: {content: {multipart/form-data: {schema: *node, encoding: {a: {explode: false}}}}}
      responses: {200: {content: {application/json: {schema: *node}}}, 404: {}}
x:
  Node: {nullable: true, oneOf: [{pattern: '^\\d$'}], properties: {a: *node, b: {readOnly: true}}}
";
    let end = |action, path| json!({"actionId": action, "fieldPath": path});
    let flow = json!({
        "id": "f",
        "actions": [{"id": "a", "sourceId": "s", "operationId": "o"}],
        "links": [{"origin": end("f", "parameters.id"), "target": end("a", "parameters.id")}],
        "fields": {"parameters": [{"name": "id", "type": "string"}]},
    });
    let flows = json!({
        "agentsJson": "0.1.0",
        "sources": [{"id": "s", "path": "s.json"}],
        "overrides": [{"sourceId": "s", "operationId": "o", "fieldPath": "parameters.0", "value": {"name": "q", "in": "query"}}],
        "flows": [flow],
        "openapi": "3.1.0",
        "paths": {"/a/{id}": {"get": {"operationId": "o"}}},
    });
    vec![yaml.into(), format!("..\n{flows}").into()]
}
