//! The serde `Deserializer` over a [`Node`], whose errors are [`Mistake`]s.

use serde::{
    Deserializer,
    de::{
        DeserializeSeed, Error as _, IntoDeserializer, MapAccess, Visitor,
        value::{SeqDeserializer, StrDeserializer},
    },
};
use serde_spanned::de::{SpannedDeserializer, is_spanned};

use super::{
    mistake::{Kind, Mistake, list},
    node::{Content, Entry, Node},
};

impl<'de> Node<'de> {
    /// Hands the content to a visitor. `wanted` replaces the visitor's own words for its type, such as `u32`.
    fn visit<V: Visitor<'de>>(self, wanted: Option<&str>, visitor: V) -> Result<V::Value, Mistake> {
        let content = self.content()?;
        let found = self.describe(&content);
        let visited = match content {
            Content::Null => visitor.visit_unit(),
            Content::Bool(value) => visitor.visit_bool(value),
            Content::Integer(number) => match (i64::try_from(number), u64::try_from(number)) {
                (Ok(number), _) => visitor.visit_i64(number),
                (_, Ok(number)) => visitor.visit_u64(number),
                _ => visitor.visit_i128(number).map_err(|_: Mistake| Kind::TooLarge.into()),
            },
            Content::Float(number) => visitor.visit_f64(number),
            Content::String(text) => visitor.visit_string(text),
            // Only `toml` knows how its own types expect a date.
            Content::Date(date) => {
                let expected = (&visitor as &dyn serde::de::Expected).to_string();
                let visited = date.clone().into_deserializer().deserialize_any(visitor);
                visited.map_err(|_| Kind::WrongType { wanted: expected, found: found.into() }.into())
            }
            Content::List(items) => SeqDeserializer::new(items.into_iter()).deserialize_any(visitor),
            Content::Table(entries) => visitor.visit_map(Table { rest: entries.into_iter(), current: None }),
        };
        visited.map_err(|mistake| mistake.with_types(wanted, found).at(self.span()))
    }

    fn wrong_type(self, wanted: &str, content: &Content<'_>) -> Mistake {
        let kind = Kind::WrongType { wanted: wanted.into(), found: self.describe(content).into() };
        Mistake::from(kind).at(self.span())
    }
}

/// Defines the methods by which a type asks for a kind of value, each with our words for that kind.
macro_rules! wanted {
    ($($words:literal: $($method:ident)*;)*) => {$($(
        fn $method<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Mistake> {
            self.visit(Some($words), visitor)
        }
    )*)*};
}

impl<'de> Deserializer<'de> for Node<'de> {
    type Error = Mistake;

    wanted! {
        "true or false": deserialize_bool;
        "a whole number": deserialize_u8 deserialize_u16 deserialize_u32 deserialize_u64;
        "a whole number": deserialize_i8 deserialize_i16 deserialize_i32 deserialize_i64;
        "a number": deserialize_f32 deserialize_f64;
        "a string": deserialize_str deserialize_string;
        "a list": deserialize_seq;
    }

    serde::forward_to_deserialize_any! {
        i128 u128 char bytes byte_buf unit unit_struct tuple tuple_struct identifier
    }

    fn deserialize_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Mistake> {
        self.visit(None, visitor)
    }

    fn deserialize_ignored_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Mistake> {
        visitor.visit_unit()
    }

    fn deserialize_option<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Mistake> {
        match self {
            Self::Json { value, .. } if value.get() == "null" => visitor.visit_none(),
            _ => visitor.visit_some(self),
        }
    }

    fn deserialize_newtype_struct<V: Visitor<'de>>(
        self,
        name: &'static str,
        visitor: V,
    ) -> Result<V::Value, Mistake> {
        match self {
            Self::Toml(_) => visitor.visit_newtype_struct(self),
            // This is how a `RawValue` asks for its text, which only `serde_json` can give it.
            Self::Json { value, .. } => value
                .deserialize_newtype_struct(name, visitor)
                .map_err(|_| Mistake::custom("this value is not allowed here")),
        }
    }

    fn deserialize_map<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Mistake> {
        // Serde would also fill a struct from a list, by the order of its items.
        match self.content()? {
            Content::Table(_) => self.visit(Some(self.table_name()), visitor),
            other => Err(self.wrong_type(self.table_name(), &other)),
        }
    }

    fn deserialize_struct<V: Visitor<'de>>(
        self,
        name: &'static str,
        _: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, Mistake> {
        if is_spanned(name) {
            return visitor.visit_map(SpannedDeserializer::new(self, self.span()));
        }
        self.deserialize_map(visitor)
    }

    /// Every enum in a file is a choice of words.
    fn deserialize_enum<V: Visitor<'de>>(
        self,
        _: &'static str,
        words: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, Mistake> {
        match self.content()? {
            Content::String(word) => visitor
                .visit_enum(StrDeserializer::<Mistake>::new(&word))
                .map_err(|mistake| mistake.at(self.span())),
            other => Err(self.wrong_type(&format!("one of {}", list(words)), &other)),
        }
    }
}

impl<'de> IntoDeserializer<'de, Mistake> for Node<'de> {
    type Deserializer = Self;

    fn into_deserializer(self) -> Self {
        self
    }
}

struct Table<'de> {
    rest: std::vec::IntoIter<Entry<'de>>,
    /// The entry whose key has been read, and whose value is next.
    current: Option<Entry<'de>>,
}

impl<'de> MapAccess<'de> for Table<'de> {
    type Error = Mistake;

    fn next_key_seed<K: DeserializeSeed<'de>>(&mut self, seed: K) -> Result<Option<K::Value>, Mistake> {
        self.current = self.rest.next();
        let Some(Entry { key, .. }) = &self.current else { return Ok(None) };
        let read = seed.deserialize(StrDeserializer::<Mistake>::new(key.get_ref()));
        read.map(Some).map_err(|mistake| mistake.at(key.span()))
    }

    fn next_value_seed<V: DeserializeSeed<'de>>(&mut self, seed: V) -> Result<V::Value, Mistake> {
        let Entry { key, value } =
            self.current.take().ok_or_else(|| Mistake::custom("a value has no key"))?;
        seed.deserialize(value).map_err(|mistake| mistake.at(value.span()).under(key.get_ref()))
    }
}
