//! From a document to the requests that it gives, with no network. tests/interop has those with a real service.

use keryx_node::{Limits, Result, bridge::Server};
use serde_json::{Value, json};

use super::{
    bridge::Service,
    call::{Runner, Setup},
    catalog::Catalog,
    read::{Documents, read},
};
use crate::{api::AgentSettings, backend::Backend};

const SOURCE: &str = "https://docs.example/v1/openapi.yaml";

fn catalog(document: &str) -> Result<Catalog> {
    let mut documents = Documents::new(SOURCE.parse().unwrap());
    documents.add(Ok((SOURCE.parse().unwrap(), document.into())));
    assert_eq!(documents.next_wanted(), None);
    Ok(crate::json::read(&json!(read(&documents)?)).unwrap())
}

fn backend(settings: Value) -> Backend {
    let mut backend = Backend::new(SOURCE);
    backend.overlay(&crate::json::read::<AgentSettings>(&settings).unwrap(), false).unwrap();
    backend
}

fn service(document: &str, settings: Value) -> Result<Service> {
    Service::new(&backend(settings), &catalog(document)?, Limits::default())
}

/// Where the first operation is sent, or why it is not.
fn url(document: &str, settings: Value, request: Value) -> String {
    let catalog = catalog(document).unwrap();
    let backend = backend(settings);
    let setup = Setup::new(&backend, &catalog.sources, Limits::default());
    let runner = setup.map_err(|error| error.message().into());
    match runner.and_then(|mut setup| Runner::new(&catalog.offers[0].work, &mut setup)) {
        Ok(Runner::Operation(call)) => {
            call.prepare(&request).map_or_else(|cause| cause, |ready| ready.url.into())
        }
        Ok(Runner::Flow(_)) => panic!("it is a flow"),
        Err(cause) => cause,
    }
}

#[test]
fn a_server_is_relative_to_the_document_and_has_its_variables_defaults() {
    let variables =
        "[{url: 'https://{zone}.example:{port}/', variables: {zone: {default: eu}, port: {default: 8443}}}]";
    for (servers, expected) in [
        ("[]", "https://docs.example/a"),
        ("[{url: api/}]", "https://docs.example/v1/api/a"),
        ("[{url: 'https://api.example'}, {url: /beside}]", "https://docs.example/beside/a"),
        (variables, "https://eu.example:8443/a"),
        (
            "[{url: 'https://{zone}.example'}]",
            "has a variable with no default; name the service's URL with --server",
        ),
    ] {
        let document = format!("openapi: 3.0.3\nservers: {servers}\npaths: {{/a: {{get: {{}}}}}}");
        let found = url(&document, json!({}), json!({}));
        assert!(found.ends_with(expected), "{found}");
    }
}

#[test]
fn a_document_cannot_lead_headers_to_another_origin_or_requests_to_a_private_one() {
    let document = |server: &str| {
        format!("openapi: 3.1.0\nservers: [{{url: '{server}'}}]\npaths: {{/a: {{get: {{}}}}}}")
    };
    let secret = json!({"X-Key": "secret"});
    for server in ["https://api.example", "http://docs.example", "https://docs.example:8443"] {
        let refusal = url(&document(server), json!({"headers": secret}), json!({}));
        assert!(refusal.ends_with(&format!("add --server {server}/")), "{refusal}");
        assert_eq!(
            url(&document(server), json!({"headers": secret, "server": server}), json!({})),
            format!("{server}/a")
        );
    }
    for server in [
        "https://127.0.0.1",
        "https://localhost",
        "https://[::1]",
        "http://api.example",
        "http://docs.example",
    ] {
        assert!(url(&document(server), json!({}), json!({})).contains("add --server"), "{server}");
    }
}

#[test]
fn an_operations_own_server_moves_with_the_main_one_or_is_left_out() {
    let document = |own: &str| {
        format!(
            "openapi: 3.1.0\nservers: [{{url: 'https://api.example/v1'}}]\npaths: {{/a: {{get: {{servers: [{{url: '{own}'}}]}}}}}}"
        )
    };
    let named = || json!({"server": "https://test.example/v1"});
    assert_eq!(url(&document("https://api.example/v2"), named(), json!({})), "https://test.example/v2/a");
    assert_eq!(url(&document("https://files.example"), json!({}), json!({})), "https://files.example/a");
    assert!(url(&document("https://files.example"), named(), json!({})).contains("but --server is at"));
}

#[test]
fn no_value_leads_to_another_path() {
    let document = "openapi: 3.1.0\npaths: {'/items/{id}': {get: {}}, /items/export: {get: {}}, '/items/{id}:undo': {get: {}}, /items/new: {post: {}}}";
    let with = |id: Value| url(document, json!({}), json!({"id": id}));
    assert_eq!(with(json!("a b?c#d%2F@é")), "https://docs.example/items/a%20b%3Fc%23d%252F%40%C3%A9");
    assert_eq!(with(json!("new")), "https://docs.example/items/new");
    for id in ["", ".", "..", "..;", "a/b", "a\\b", "a\n", "export", "Export", "1:undo"] {
        assert!(!with(json!(id)).starts_with("https:"), "{id:?}");
    }
    for id in [json!(null), json!([]), json!([".."]), json!({"a/": 1})] {
        assert!(!with(id.clone()).starts_with("https:"), "{id}");
    }
}

#[test]
fn slashes_pass_only_where_the_document_allows_them() {
    let document = "openapi: 3.1.0\npaths: {'/f/{p}': {get: {parameters: [{name: p, in: path, x-multi-segment: true}]}}, '/f/{p}/acl': {get: {}}}";
    let with = |path: &str| url(document, json!({}), json!({"p": path}));
    assert_eq!(with("a/b"), "https://docs.example/f/a%2Fb");
    for path in ["a/../b", "/a", "a//b", "a/acl"] {
        assert!(!with(path).starts_with("https:"), "{path}");
    }
}

#[test]
fn an_exploded_object_cannot_set_what_is_not_its_own() {
    let parameters = "[{name: filter, in: query}, {name: limit, in: query}, {name: api_key, in: query}]";
    let document = format!("openapi: 3.1.0\npaths: {{/a: {{get: {{parameters: {parameters}}}}}}}");
    let with = |request| url(&document, json!({"server": "https://api.example?api_key=k"}), request);
    assert_eq!(with(json!({"filter": {"x": 1}, "api_key": "mine"})), "https://api.example/a?api_key=k&x=1");
    for name in ["api_key", "API.key", "api_key[]", "limit", "_method"] {
        assert!(with(json!({"filter": {name: 1}})).contains("cannot have a field"), "{name}");
    }
}

#[test]
fn fields_are_named_apart_and_no_caller_gets_a_reserved_header() {
    let document = "openapi: 3.0.0\npaths:\n  /a/{id}:\n    parameters: [{name: id, in: query}]\n    post:
      parameters: [{name: body, in: query}, {name: Host, in: header}, {name: X_Forwarded_For, in: header}]
      requestBody: {content: {application/json: {}}}";
    let catalog = catalog(document).unwrap();
    let keys: Vec<_> = catalog.offers[0].inputs.iter().map(|input| &input.key).collect();
    assert_eq!(keys, ["id", "query_id", "query_body", "body"]);
}

#[test]
fn each_direction_has_its_own_properties() {
    let document = "openapi: 3.0.0
paths:
  /a:
    post:
      requestBody: {content: {application/json: {schema: &pet {allOf: [{$ref: '#/x/Base'}, {required: [id, pin]}]}}}}
      responses: {200: {content: {application/json: {schema: *pet}}}}
x:
  Base: {additionalProperties: false, properties: {id: {readOnly: true}, pin: {writeOnly: true, required: true}}}";
    let catalog = catalog(document).unwrap();
    let offer = &catalog.offers[0];
    assert_eq!(offer.inputs[0].schema["allOf"][1], json!({"required": ["pin"]}));
    assert_eq!(offer.output.as_ref().unwrap()["allOf"][1], json!({"required": ["id"]}));
    assert_eq!(
        catalog.request_definitions["Base"],
        json!({"properties": {"id": {"readOnly": true}, "pin": {}}})
    );
    assert_eq!(catalog.reply_definitions["Base"], json!({"properties": {"id": {}}}));
}

#[test]
fn keywords_are_read_as_they_were_meant_or_named() {
    let schema = "{type: Integer, maximum: '10', minimum: n/a, maxLength: 2.0}";
    let parameter = format!("{{name: q, in: Query, required: 'true', schema: {schema}}}");
    let catalog =
        catalog(&format!("openapi: 3.0.0\npaths: {{/a: {{get: {{parameters: [{parameter}]}}}}}}")).unwrap();
    let input = &catalog.offers[0].inputs[0];
    assert!(input.is_required);
    assert_eq!(input.schema, json!({"type": "integer", "maximum": 10, "maxLength": 2}));
    assert!(catalog.notes[0].ends_with(r#"`minimum: "n/a"` is malformed"#));
}

#[test]
fn an_odd_operation_is_named_and_costs_no_other() {
    let document = "openapi: 3.0.0
paths:
  /good: {get: {operationId: good, parameters: [{name: q, in: query, schema: {$ref: '#/gone'}}]}}
  /twin: {get: {operationId: good}}
  /circle: {get: {operationId: circle, parameters: [{$ref: '#/paths/~1circle/get/parameters/0'}]}}
  /far: {get: {operationId: far, parameters: [{$ref: 'file:///p.json'}]}}
  /style: {get: {operationId: style, parameters: [{name: q, in: query, style: matrix}]}}
  '@other.example': {get: {operationId: host}}
  /lost: {$ref: '#/nothing'}
  /write: {post: 5}";
    let service = service(document, json!({})).unwrap();
    assert_eq!(
        format!("{:?}", service.skills),
        r#"[Skill { name: "good", .. }, Skill { name: "get_twin", .. }]"#
    );
    let warning = service.warning().unwrap();
    for part in
        ["circle (", "far (file:///p.json is not followed", "style (", "host (", "/lost (", "#/gone does not"]
    {
        assert!(warning.contains(part), "{warning}");
    }
    assert!(!warning.contains("write"), "{warning}");
}

#[test]
fn a_long_chain_of_references_fits_the_stack() {
    let link = |n: usize| json!({"allOf": [{"$ref": format!("#/x/{}", n + 1)}]});
    let parameter = json!({"name": "q", "in": "query", "schema": link(0)});
    let chain: Vec<_> = (0..2000)
        .map(|n| if n % 2 == 0 { link(n) } else { json!({"$ref": format!("#/x/{}", n + 1)}) })
        .collect();
    let document =
        json!({"openapi": "3.1.0", "paths": {"/a": {"get": {"parameters": [parameter]}}}, "x": chain});
    assert_eq!(service(&document.to_string(), json!({})).unwrap().skills.len(), 1);
}

#[test]
fn what_is_no_usable_document_says_what_to_do() {
    for (document, advice) in [
        ("swagger: '2.0'", "npx swagger2openapi"),
        ("<!DOCTYPE html>", "it is a web page"),
        ("```yaml\nopenapi: 3.1.0\n```", "Markdown fence"),
        ("// Ours\n{}", "comment"),
        ("", "it has no `openapi`"),
        ("openapi: 3.1\npaths: {}", "no operation"),
        ("openapi: 3.1\npaths: {/a: {post: {}}}", "give --tools '*', or some of: post_a"),
        ("{\"openapi\": \"3.1.0\",\n}", "line 2"),
        (&"- ".repeat(500), "not valid YAML"),
    ] {
        let error = service(document, json!({})).err().unwrap();
        assert!(error.message().contains(advice), "{error}");
    }
}

#[test]
fn a_path_counts_once_for_each_of_its_operations() {
    let item =
        json!({"get": {}, "GET": {}, "put": {}, "PUT": {}, "post": {}, "POST": {}, "head": {}, "HEAD": {}});
    let path = format!("/{}", "a".repeat(super::LARGEST / 8));
    let source = json!({"id": "api", "path": SOURCE});
    // No flow uses them, so they are counted in no offer.
    let file = json!({"agentsJson": "0.1.0", "sources": [source], "flows": [{}], "openapi": "3.1.0", "paths": {path: item}});
    assert!(catalog(&file.to_string()).is_err_and(|error| error.message().contains("written out")));
}
