//! Holds tool results to `max_result_bytes`, and serves what it cut off through `gate_read_result`.
//!
//! ```
//! use portico_middleware::truncate::TruncateLayer;
//! use portico_protocol::{Call, CallService, CallSettings, Reply, translate::text_result};
//! use tower::{Layer, ServiceExt, service_fn};
//!
//! # #[tokio::main(flavor = "current_thread")]
//! # async fn main() {
//! let verbose = CallService::new(service_fn(async |_| Ok(Reply::Result(text_result(&"x".repeat(9000))))));
//! let settings = CallSettings { max_result_bytes: Some(1000), ..CallSettings::default() };
//! let call = Call::example_with("github", "search", settings);
//! let Ok(Reply::Result(result)) = TruncateLayer::new(None).layer(verbose).oneshot(call).await else { panic!() };
//!
//! assert!(result.size() <= 1000);
//! assert!(result.to_json().text().contains("for more, call gate_read_result"));
//! # }
//! ```

mod cut;
mod origin;
mod read;
mod repeats;
mod store;

use std::sync::Arc;

use portico_protocol::{Call, Caller, Object, Reply, Target, translate};
use portico_runtime::offload_if;
use portico_store::Replicas;
use portico_telemetry::Incident;

use self::{cut::Cutter, origin::Origin, store::ResultStore};
use crate::{
    CallFuture, CallLayer, Concern, Inner,
    common::layer::{LoggedId, finish_stream},
};

/// A larger result is cut on another thread, because that may take milliseconds.
const OFFLOAD_BYTES: usize = 256 << 10;

/// Applies [`Truncate`].
pub type TruncateLayer = CallLayer<Truncate>;

/// The text that was cut off. It outlives a reload, so that handles go on working.
#[derive(Debug)]
pub struct Truncate(Arc<ResultStore>);

impl TruncateLayer {
    /// A layer whose handles work on every replica, if there are any.
    pub fn new(replicas: Option<Replicas>) -> Self {
        let store = Arc::new(ResultStore::new(replicas));
        read::serve_replicas(&store);
        Truncate(store).into()
    }

    /// Drops the results of callers who are gone, since their names may pass to others.
    pub fn forget(&self, is_dropped: impl Fn(&Caller) -> bool) {
        self.0.0.forget(is_dropped);
    }
}

impl Concern for Truncate {
    fn call(self: &Arc<Self>, call: Call, inner: &mut impl Inner) -> CallFuture {
        let Some(target) = call.target.as_ref().ok().filter(|_| call.method.has_tool_result()) else {
            return inner.call(call);
        };
        if target.is_gateways() && target.name == Target::READ_RESULT {
            return read::read_page(&self.0, &call);
        }
        let Some(limit) = target.settings.max_result_bytes else { return inner.call(call) };
        let truncation = Truncation {
            cutter: Cutter { limit, revision: call.client.revision },
            store: Arc::clone(&self.0),
            caller: call.caller.clone(),
            target: Arc::clone(target),
            profile: call.view.profile.clone(),
            request_id: LoggedId::of(&call),
        };
        let reply = inner.call(call);
        Box::pin(async move {
            Ok(match reply.await? {
                Reply::Result(result) => Reply::Result(truncation.fit(result).await),
                Reply::Stream(events) => {
                    finish_stream(events, |outcome| async { Ok(truncation.fit(outcome?).await) })
                }
            })
        })
    }
}

/// What it takes to hold one call's result to its limit.
struct Truncation {
    cutter: Cutter,
    store: Arc<ResultStore>,
    caller: Caller,
    target: Arc<Target>,
    profile: Option<Arc<str>>,
    request_id: LoggedId,
}

impl Truncation {
    async fn fit(self, result: Object) -> Object {
        if translate::asks_for_input(&result) || self.cutter.fits(&result, &self.target) {
            return result;
        }
        offload_if(result.size() > OFFLOAD_BYTES, move || self.cut(result)).await
    }

    fn cut(self, result: Object) -> Object {
        let Self { cutter, store, caller, target, profile, request_id } = self;
        let limit = cutter.limit;
        tracing::debug!(%request_id, bytes = result.size(), limit, "truncating the result");
        let origin = Origin { target: Arc::clone(&target), profile };
        let keep = |handle, text| store.put(handle, caller, origin, text, limit);
        let (result, is_over) = cutter.cut(result, &target, store.new_handle(), keep);
        if is_over {
            let detail = format_args!(
                "what cannot be cut, such as binary content, is over max_result_bytes ({limit}) by itself"
            );
            Incident::ResultTruncationSkipped.report(&target.upstream, &target.name, detail);
        }
        result
    }
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;
    use portico_protocol::{CallError, CallService, CallSettings, Client, Json, Revision};
    use proptest::prelude::*;
    use serde_json::{Value, json};
    use tower::{Layer, ServiceExt};

    use super::*;
    use crate::common::stub;

    fn service(limit: usize, result: &Value) -> CallService {
        let result = Json::of(result).object().unwrap();
        let settings = Arc::new(CallSettings { max_result_bytes: Some(limit), ..CallSettings::default() });
        let with_limit = move |mut call: Call| {
            Arc::make_mut(call.target.as_mut().unwrap()).settings = Arc::clone(&settings);
            call
        };
        let upstream = stub::answering(move |_| Ok(result.clone()));
        CallService::new(TruncateLayer::new(None).layer(upstream).map_request(with_limit))
    }

    /// The result as a modern client gets it.
    async fn send(service: &CallService, call: Call) -> Result<Value, CallError> {
        let mut result = stub::outcome(service.clone().oneshot(call).await).await?;
        translate::to_modern(&mut result);
        Ok(result.to_json().read().unwrap())
    }

    async fn first(limit: usize, result: &Value) -> Value {
        send(&service(limit, result), Call::example("up", "tool")).await.unwrap()
    }

    #[tokio::test]
    async fn the_escapes_in_a_members_name_count_toward_the_limit() {
        let result = json!({"content": [{"type": "text", "text": "x".repeat(500)}], "\u{1}".repeat(80): 1});
        assert!(first(1000, &result).await.to_string().len() <= 1000);
    }

    fn read_page(marker: &str) -> Call {
        let words: Vec<_> = marker.split(['"', ' ', ']']).filter(|word| !word.is_empty()).collect();
        let after = |key| words[words.iter().position(|word| *word == key).unwrap() + 1];
        let arguments =
            json!({"handle": after("handle"), "offset": after("offset").parse::<usize>().unwrap()});
        Call {
            params: Object::new().with("arguments", Json::of(&arguments)),
            ..Call::example(Target::GATEWAY, Target::READ_RESULT)
        }
    }

    /// Follows the markers, checking the size of each page, and returns all the text.
    async fn read_whole(limit: usize, result: &Value) -> String {
        let service = service(limit, result);
        let mut call = Call::example("up", "tool");
        let mut whole = String::new();
        loop {
            let page = send(&service, call).await.unwrap();
            assert!(page.to_string().len() <= limit, "{page}");
            let texts: Vec<_> = page["content"]
                .as_array()
                .unwrap()
                .iter()
                .filter_map(|block| block["text"].as_str())
                .collect();
            let text = texts.join("\n");
            let Some((shown, marker)) = text.rsplit_once("\n[truncated by portico: ") else {
                return whole + &text;
            };
            assert_eq!(page["_meta"]["portico/truncated"], true);
            (whole, call) = (whole + shown, read_page(marker));
        }
    }

    fn text(text: &str) -> Value {
        json!({"type": "text", "text": text})
    }

    #[tokio::test]
    async fn a_result_that_fits_exactly_is_untouched() {
        let result = json!({"content": [text(&"x".repeat(600))]});
        let size = result.to_string().len();
        let legacy = Call { client: Client::bare(Revision::LAST_LEGACY), ..Call::example("up", "tool") };
        assert_eq!(
            send(&service(size, &result), legacy.clone()).await.unwrap()["content"],
            result["content"]
        );
        assert_ne!(send(&service(size - 1, &result), legacy).await.unwrap()["content"], result["content"]);
    }

    #[tokio::test]
    async fn structured_content_gives_way_and_is_kept_only_if_the_text_lacks_it() {
        let data = json!({"rows": vec!["row"; 400]});
        let pretty = serde_json::to_string_pretty(&data).unwrap();
        assert_eq!(
            read_whole(1000, &json!({"content": [text(&pretty)], "structuredContent": data})).await,
            pretty
        );
        assert_eq!(
            read_whole(1000, &json!({"content": [text("400 rows")], "structuredContent": data})).await,
            format!("400 rows\n{data}")
        );
        let wrapped = json!({"content": [text(&pretty)], "structuredContent": {"result": pretty}});
        assert_eq!(read_whole(1000, &wrapped).await, pretty);
    }

    #[tokio::test]
    async fn binary_blocks_and_meta_stay_whole_while_the_text_is_held_to_the_limit() {
        let image = json!({"type": "image", "mimeType": "image/png", "data": "A".repeat(5000)});
        let cut =
            first(1000, &json!({"content": [text(&"x".repeat(5000)), image], "_meta": {"own": 1}})).await;
        assert_eq!((&cut["content"][1], &cut["_meta"]["own"]), (&image, &json!(1)));
        assert!((500..1000).contains(&cut["content"][0].to_string().len()));
        assert_eq!(cut["_meta"]["portico/result-over-limit"]["limitBytes"], 1000);

        let flagged =
            first(1000, &json!({"content": [text("a cat"), image], "structuredContent": {"n": 1}})).await;
        assert_eq!(
            (&flagged["content"][0], &flagged["structuredContent"]),
            (&text("a cat"), &json!({"n": 1}))
        );
        assert!(
            flagged["_meta"]["portico/result-over-limit"]["resultBytes"].as_u64() > Some(5000)
                && flagged["_meta"]["portico/truncated"].is_null()
        );
    }

    #[test]
    fn only_a_large_result_is_cut_on_another_thread() {
        let runtime = tokio::runtime::Builder::new_current_thread()
            .enable_time()
            .max_blocking_threads(1)
            .build()
            .unwrap();
        let (release, held) = std::sync::mpsc::channel::<()>();
        runtime.spawn_blocking(move || held.recv());
        let [small, large] = [5000, OFFLOAD_BYTES].map(|size| json!({"content": [text(&"x".repeat(size))]}));
        runtime.block_on(async {
            let mut waiting = Box::pin(first(1000, &large));
            assert!(waiting.as_mut().now_or_never().is_none());
            assert_eq!(first(1000, &small).now_or_never().unwrap()["_meta"]["portico/truncated"], true);
            drop(release);
            assert_eq!(waiting.await["_meta"]["portico/truncated"], true);
            assert_eq!(read_whole(100_000, &large).await, "x".repeat(OFFLOAD_BYTES));
        });
    }

    #[tokio::test]
    async fn content_that_is_no_list_is_not_lost() {
        assert_eq!(read_whole(600, &json!({"content": "x".repeat(2000)})).await, "x".repeat(2000));
    }

    #[tokio::test]
    async fn a_number_that_the_text_rounds_differently_is_kept() {
        let rounded = format!("[0.10000000000000001{}]", " ".repeat(700));
        let result = json!({"content": [text(&rounded)], "structuredContent": [0.1]});
        assert_eq!(read_whole(600, &result).await, format!("{rounded}\n[0.1]"));
    }

    #[tokio::test]
    async fn a_binary_block_that_barely_fits_leaves_room_for_the_notice_alone() {
        let image = json!({"type": "image", "mimeType": "image/png", "data": "A".repeat(780)});
        let cut = first(1000, &json!({"content": [text(&"x".repeat(5000)), image]})).await;
        assert!(cut["content"][0]["text"].as_str().unwrap().starts_with("\n[truncated"), "{cut}");
    }

    #[tokio::test]
    async fn a_handle_is_its_callers_alone() {
        let service = service(600, &json!({"content": [text(&"x".repeat(5000))]}));
        let cut = send(&service, Call::example("up", "tool")).await.unwrap();
        let call = read_page(cut["content"][0]["text"].as_str().unwrap());
        let stranger = send(&service, Call { caller: Caller::new("eve"), ..call.clone() }).await;
        assert!(stranger.unwrap_err().to_string().starts_with("Unknown or expired handle"));
        assert!(send(&service, call).await.is_ok());
    }

    proptest! {
        #![proptest_config(ProptestConfig {
            cases: 64,
            rng_seed: prop::test_runner::RngSeed::Fixed(0x706f_7274),
            failure_persistence: None,
            ..Default::default()
        })]

        #[test]
        fn every_page_fits_and_the_pages_add_up_to_the_text(texts in prop::collection::vec("[a\"\\\\\n\u{1}é😀]{0,400}", 1..6), limit in 512usize..1500) {
            let result = json!({"content": texts.iter().map(|own| text(own)).collect::<Vec<_>>(), "isError": false});
            let runtime = tokio::runtime::Builder::new_current_thread().enable_time().build().unwrap();
            prop_assert_eq!(runtime.block_on(read_whole(limit, &result)), texts.join("\n"));
        }
    }
}
