//! The graph of a build: which nodes wait for which, and so how urgent each is.
//!
//! A node is an async function from the results of earlier nodes to a result of its own type. It runs any number of
//! steps through its [`NodeContext`].

use std::any::Any;
use std::marker::PhantomData;
use std::sync::Arc;

use futures::FutureExt;
use futures::future::BoxFuture;
use petgraph::graph::{DiGraph, NodeIndex};
use tokio::task::JoinSet;

use super::{NodeContext, Runner};
use crate::error::{Error, Result};
use crate::event::Event;

/// A node of the graph that it was added to, whose result is a `T`.
pub(crate) struct Node<T>(NodeIndex, PhantomData<fn() -> T>);

impl<T> Clone for Node<T> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<T> Copy for Node<T> {}

/// Nodes that another waits for: one, or any option, list or pair of them.
pub(crate) trait Inputs: Send + 'static {
    /// Their results, in the same shape.
    type Values: Send;

    fn indices(&self) -> Vec<NodeIndex>;

    /// `None` unless all of them have succeeded.
    fn values(&self, results: &Results) -> Option<Self::Values>;
}

impl Inputs for () {
    type Values = ();

    fn indices(&self) -> Vec<NodeIndex> {
        Vec::new()
    }

    fn values(&self, _: &Results) -> Option<()> {
        Some(())
    }
}

impl<T: Send + Sync + 'static> Inputs for Node<T> {
    type Values = Arc<T>;

    fn indices(&self) -> Vec<NodeIndex> {
        vec![self.0]
    }

    fn values(&self, results: &Results) -> Option<Arc<T>> {
        results.get(*self)
    }
}

impl<I: Inputs> Inputs for Option<I> {
    type Values = Option<I::Values>;

    fn indices(&self) -> Vec<NodeIndex> {
        self.iter().flat_map(I::indices).collect()
    }

    fn values(&self, results: &Results) -> Option<Self::Values> {
        match self {
            Some(inputs) => inputs.values(results).map(Some),
            None => Some(None),
        }
    }
}

impl<I: Inputs> Inputs for Vec<I> {
    type Values = Vec<I::Values>;

    fn indices(&self) -> Vec<NodeIndex> {
        self.iter().flat_map(I::indices).collect()
    }

    fn values(&self, results: &Results) -> Option<Self::Values> {
        self.iter().map(|inputs| inputs.values(results)).collect()
    }
}

impl<A: Inputs, B: Inputs> Inputs for (A, B) {
    type Values = (A::Values, B::Values);

    fn indices(&self) -> Vec<NodeIndex> {
        [self.0.indices(), self.1.indices()].concat()
    }

    fn values(&self, results: &Results) -> Option<Self::Values> {
        Some((self.0.values(results)?, self.1.values(results)?))
    }
}

/// A node's result. Its [`Node`] knows the type.
type AnyResult = Arc<dyn Any + Send + Sync>;
/// Begins a node's work, once its inputs are among the results.
type Start = Box<dyn FnOnce(NodeContext, &Results) -> Option<BoxFuture<'static, Result<AnyResult>>> + Send>;

/// A node is *waiting* while `unfinished_inputs` is above zero, then *running* once `start` is taken, and *done* when
/// it has a result. One that fails never has a result, so those after it wait to the end.
struct NodeState {
    start: Option<Start>,
    unfinished_inputs: usize,
    /// The variant that it belongs to.
    group: Arc<str>,
    /// What it is expected to take.
    seconds: f32,
    /// The expected length of the longest path from its end to the end of the build.
    seconds_after: f32,
}

/// Nodes, with an edge from each to those that wait for it.
pub(crate) struct Graph {
    nodes: DiGraph<NodeState, ()>,
    runner: Arc<Runner>,
}

/// How a run of the graph ended.
pub(crate) struct Results {
    values: Vec<Option<AnyResult>>,
    pub errors: Vec<Error>,
}

impl Results {
    /// `None` for a node that failed or never ran.
    pub fn get<T: Send + Sync + 'static>(&self, node: Node<T>) -> Option<Arc<T>> {
        self.values[node.0.index()].clone()?.downcast().ok()
    }

    /// The results of some nodes, or else the errors that kept them from succeeding.
    pub fn require<I: Inputs>(&self, nodes: I) -> Result<I::Values> {
        nodes.values(self).ok_or_else(|| Error::combined(self.errors.clone()))
    }
}

/// Does one piece of work as the only node of a graph.
pub(crate) async fn run_node<T, F>(
    runner: &Arc<Runner>,
    work: impl FnOnce(NodeContext) -> F + Send + 'static,
) -> Result<Arc<T>>
where
    T: Send + Sync + 'static,
    F: Future<Output = Result<T>> + Send + 'static,
{
    let mut graph = Graph::new(runner);
    let node = graph.add("", 0.0, (), |context, ()| work(context));
    graph.run(false).await.require(node)
}

impl Graph {
    pub fn new(runner: &Arc<Runner>) -> Self {
        Self { nodes: DiGraph::new(), runner: runner.clone() }
    }

    /// Adds a node to the variant `group`. It is expected to take `seconds`, and `work` gets the results of `inputs`.
    pub fn add<I, T, F>(
        &mut self,
        group: &str,
        seconds: f32,
        inputs: I,
        work: impl FnOnce(NodeContext, I::Values) -> F + Send + 'static,
    ) -> Node<T>
    where
        I: Inputs,
        T: Send + Sync + 'static,
        F: Future<Output = Result<T>> + Send + 'static,
    {
        let before = inputs.indices();
        let start: Start = Box::new(move |context, results| {
            let work = work(context, inputs.values(results)?);
            Some(async { Ok(Arc::new(work.await?) as AnyResult) }.boxed())
        });
        let node = self.nodes.add_node(NodeState {
            start: Some(start),
            unfinished_inputs: before.len(),
            group: group.into(),
            seconds,
            seconds_after: 0.0,
        });
        for input in before {
            self.nodes.add_edge(input, node, ());
        }
        Node(node, PhantomData)
    }

    /// The expected seconds from a node's start to the end of the build.
    fn priority(&self, node: NodeIndex) -> f32 {
        self.nodes[node].seconds + self.nodes[node].seconds_after
    }

    /// Finds each node's longest path to the end, and announces its work.
    fn prioritise(&mut self) {
        // A node is added after all that it waits for, so this order is topological.
        for node in self.nodes.node_indices().rev() {
            let after = self.nodes.neighbors(node).map(|next| self.priority(next));
            self.nodes[node].seconds_after = after.fold(0.0, f32::max);
        }
        for node in self.nodes.node_weights().filter(|node| node.seconds > 0.0) {
            (self.runner.events)(Event::Work { group: node.group.to_string(), seconds: node.seconds });
        }
    }

    /// The nodes that waited only for one that is now done.
    fn unblocked_by(&mut self, done: NodeIndex) -> Vec<NodeIndex> {
        let mut ready = Vec::new();
        for next in self.nodes.neighbors(done).collect::<Vec<_>>() {
            self.nodes[next].unfinished_inputs -= 1;
            if self.nodes[next].unfinished_inputs == 0 {
                ready.push(next);
            }
        }
        ready
    }

    /// Runs every node. The first error ends the run, unless `keep_going` lets all go on that does not depend on it.
    pub async fn run(mut self, keep_going: bool) -> Results {
        self.prioritise();
        let mut results = Results { values: vec![None; self.nodes.node_count()], errors: Vec::new() };
        let mut running = JoinSet::new();
        let mut ready: Vec<_> = self.nodes.node_indices().collect();
        ready.retain(|node| self.nodes[*node].unfinished_inputs == 0);
        loop {
            ready.sort_by(|a, b| self.priority(*b).total_cmp(&self.priority(*a)).then(a.cmp(b)));
            for index in ready.drain(..) {
                let node = &mut self.nodes[index];
                let context = NodeContext::new(
                    self.runner.clone(),
                    node.group.clone(),
                    node.seconds,
                    node.seconds_after,
                    keep_going,
                );
                if let Some(work) = node.start.take().and_then(|start| start(context.clone(), &results)) {
                    running.spawn(async move { Ok((index, context.drive(work).await?)) });
                }
            }
            let Some(ended) = running.join_next().await else { return results };
            match ended.unwrap_or_else(|panic| Err(Error::from(panic))) {
                Ok((index, value)) => {
                    results.values[index.index()] = Some(value);
                    ready = self.unblocked_by(index);
                }
                Err(error) => results.errors.push(error),
            }
            if !keep_going && !results.errors.is_empty() {
                running.shutdown().await;
                return results;
            }
        }
    }
}
