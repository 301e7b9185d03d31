//! A webhook's configuration and its four methods, as each version and binding writes them.

use keryx_io::http::parse_url;
use reqwest::{
    Url,
    header::{AUTHORIZATION, HeaderMap, HeaderName, HeaderValue},
};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::{
    a2a::{
        Dialect,
        errors::invalid,
        request::{fields, is_id, names_webhook},
    },
    json::{items, set, take},
    tunnel::Fault,
};

/// Room for a URL and two large JWTs.
const LARGEST: usize = 16 * 1024;
const COLLECTION: &str = "/pushNotificationConfigs";
const TOKEN: HeaderName = HeaderName::from_static("x-a2a-notification-token");

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(in crate::a2a) enum Method {
    Create,
    Get,
    List,
    Delete,
}

/// An empty field is one that was not given. It holds secrets, so it has no `Debug`.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub(super) struct Config {
    pub(super) id: String,
    pub(super) url: String,
    token: String,
    /// Version 1.0 has at most one.
    schemes: Vec<String>,
    credentials: String,
    /// Whether it was set in 0.3, whose webhooks take a whole task.
    pub(super) is_old: bool,
}

/// What a request names.
pub(super) struct Named {
    pub(super) task: String,
    pub(super) config: Option<String>,
}

impl Method {
    pub(in crate::a2a) fn of_rpc(name: &str) -> Option<Self> {
        Some(match name {
            "CreateTaskPushNotificationConfig" | "tasks/pushNotificationConfig/set" => Self::Create,
            "GetTaskPushNotificationConfig" | "tasks/pushNotificationConfig/get" => Self::Get,
            "ListTaskPushNotificationConfigs" | "tasks/pushNotificationConfig/list" => Self::List,
            "DeleteTaskPushNotificationConfig" | "tasks/pushNotificationConfig/delete" => Self::Delete,
            _ => return None,
        })
    }

    /// Also puts the path's ids into `params`, under their names in 1.0.
    pub(in crate::a2a) fn of_rest(verb: &str, path: &str, params: &mut Value) -> Option<Self> {
        let (task, rest) = path.strip_prefix("tasks/")?.split_once(COLLECTION)?;
        let config = if rest.is_empty() { None } else { Some(rest.strip_prefix('/')?) };
        let method = match (verb, config) {
            ("POST", None) => Self::Create,
            ("GET", None) => Self::List,
            ("GET", Some(_)) => Self::Get,
            ("DELETE", Some(_)) => Self::Delete,
            _ => return None,
        };
        take(params, "task_id");
        set(params, "taskId", task);
        if let Some(config) = config {
            set(params, "id", config);
        }
        Some(method)
    }

    /// `params` has its fields in camel case.
    pub(super) fn named(self, dialect: Dialect, params: &Value) -> Result<Named, Fault> {
        let (task, config) = match dialect {
            Dialect::OldRpc if self != Self::Create => ("id", "pushNotificationConfigId"),
            _ => ("taskId", "id"),
        };
        let id =
            |name: &str| if is_id(&params[name]) { params[name].as_str().map(String::from) } else { None };
        let named = Named {
            task: id(task).ok_or_else(|| invalid(format_args!("`{task}` must name a task")))?,
            config: id(config),
        };
        if self == Self::Delete && named.config.is_none() {
            return Err(invalid(format_args!("`{config}` must name a push notification config")));
        }
        Ok(named)
    }
}

impl Config {
    /// Takes a send's config out of its parameters, so that it goes no further.
    pub(super) fn take_from_send(dialect: Dialect, params: &mut Value) -> Result<Option<Self>, Fault> {
        let Some(configuration) = params.get_mut("configuration").and_then(Value::as_object_mut) else {
            return Ok(None);
        };
        let name = configuration.keys().find(|name| names_webhook(name)).cloned();
        match name.and_then(|name| configuration.shift_remove(&name)) {
            Some(given) if !given.is_null() && given != json!({}) => Self::read(dialect, given).map(Some),
            _ => Ok(None),
        }
    }

    pub(super) fn read(dialect: Dialect, given: Value) -> Result<Self, Fault> {
        if given.to_string().len() > LARGEST {
            return Err(invalid(format_args!("a push notification config has at most {LARGEST} bytes")));
        }
        let mut given = Value::from(fields("pushNotificationConfig", given, None)?);
        let outer_id = text(&given, "configId")?;
        // Version 0.3 wraps it once, and the Python SDK's HTTP+JSON twice.
        for wrapper in ["config", "pushNotificationConfig"] {
            if let Some(inner) = take(&mut given, wrapper) {
                given = fields(wrapper, inner, None)?.into();
            }
        }
        let authentication = take(&mut given, "authentication").unwrap_or_else(|| json!({}));
        let authentication = Value::from(fields("authentication", authentication, None)?);
        let listed = items(&authentication["schemes"]).iter().filter_map(Value::as_str).map(String::from);
        let mut schemes: Vec<_> = listed.chain([text(&authentication, "scheme")?]).collect();
        schemes.retain(|scheme| !scheme.is_empty());
        let id = text(&given, "id")?;
        let config = Self {
            id: if id.is_empty() { outer_id } else { id },
            url: text(&given, "url")?,
            token: text(&given, "token")?,
            schemes,
            credentials: text(&authentication, "credentials")?,
            is_old: dialect.is_old(),
        };
        if !config.id.is_empty() && !is_id(&config.id.as_str().into()) {
            return Err(invalid("the push notification config's `id` is too long"));
        }
        config.address()?;
        config.headers()?;
        Ok(config)
    }

    pub(super) fn address(&self) -> Result<Url, Fault> {
        parse_url("the webhook's `url`", &self.url).map_err(|error| invalid(error.message()))
    }

    pub(super) fn headers(&self) -> Result<HeaderMap, Fault> {
        let secret = |text: &str| {
            let mut value = HeaderValue::try_from(text).map_err(|_| {
                invalid("the webhook's token or credentials have a character that HTTP does not allow")
            })?;
            value.set_sensitive(true);
            Ok::<_, Fault>(value)
        };
        let mut headers = HeaderMap::new();
        if !self.token.is_empty() {
            headers.insert(TOKEN, secret(&self.token)?);
        }
        if !self.credentials.is_empty() {
            let scheme =
                self.schemes.first().ok_or_else(|| invalid("the webhook's credentials need a scheme"))?;
            headers.insert(AUTHORIZATION, secret(&format!("{scheme} {}", self.credentials))?);
        }
        Ok(headers)
    }

    pub(super) fn write(&self, dialect: Dialect, task: &str) -> Value {
        let mut config = json!({"id": self.id, "url": self.url});
        if !self.token.is_empty() {
            config["token"] = self.token.as_str().into();
        }
        if let Some(scheme) = self.schemes.first() {
            config["authentication"] =
                if dialect.is_old() { json!({"schemes": self.schemes}) } else { json!({"scheme": scheme}) };
            if !self.credentials.is_empty() {
                config["authentication"]["credentials"] = self.credentials.as_str().into();
            }
        }
        match dialect {
            Dialect::OldRpc => json!({"taskId": task, "pushNotificationConfig": config}),
            Dialect::OldRest => {
                json!({"name": format!("tasks/{task}{COLLECTION}/{}", self.id), "pushNotificationConfig": config})
            }
            Dialect::Rpc | Dialect::Rest => {
                config["taskId"] = task.into();
                config
            }
        }
    }
}

fn text(object: &Value, name: &str) -> Result<String, Fault> {
    match &object[name] {
        Value::Null => Ok(String::new()),
        Value::String(text) => Ok(text.clone()),
        _ => Err(invalid(format_args!("the push notification config's `{name}` must be a string"))),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const URL: &str = "https://hooks.example/a";

    fn refusal(given: Value) -> String {
        Config::read(Dialect::Rpc, given).err().unwrap().message
    }

    #[test]
    fn what_each_dialect_writes_it_reads() {
        let given = json!({"id": "c", "url": URL, "token": "t", "authentication": {"scheme": "Bearer", "credentials": "s"}});
        for dialect in Dialect::ALL {
            let config = Config::read(dialect, given.clone()).unwrap();
            assert!(Config::read(dialect, config.write(dialect, "task")).unwrap() == config, "{dialect:?}");
            let headers = config.headers().unwrap();
            assert_eq!(headers[TOKEN], "t");
            assert_eq!(headers[AUTHORIZATION], "Bearer s");
        }
    }

    #[test]
    fn a_sends_config_is_taken_out_under_any_of_its_names() {
        for name in ["taskPushNotificationConfig", "push_notification_config", "pushNotification"] {
            let mut params = json!({"configuration": {name: {"url": URL}, "historyLength": 1}});
            assert_eq!(Config::take_from_send(Dialect::Rpc, &mut params).unwrap().unwrap().url, URL);
            assert_eq!(params, json!({"configuration": {"historyLength": 1}}));
        }
    }

    #[test]
    fn a_config_that_cannot_be_posted_to_is_refused_with_the_cause() {
        assert!(refusal(json!({"url": "file:///a"})).contains("http://"));
        assert!(refusal(json!({"url": URL, "token": "a\r\nHost: b"})).contains("character"));
        assert!(refusal(json!({"url": URL, "authentication": {"credentials": "s"}})).contains("scheme"));
        assert!(refusal(json!({"url": URL, "token": "a".repeat(LARGEST)})).contains("at most"));
    }

    #[test]
    fn a_field_of_the_wrong_type_is_refused() {
        for name in ["id", "configId", "url", "token", "authentication", "config", "pushNotificationConfig"] {
            for wrong in [json!(1), json!([1]), json!(true)] {
                let mut given = json!({"url": URL});
                given[name] = wrong;
                assert!(refusal(given).contains(name), "{name}");
            }
        }
    }
}
