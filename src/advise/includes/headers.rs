//! Which of torch's headers are heavy, and which lighter ones declare what a source uses.
//!
//! All of this is a guess that a trial then checks.

use std::path::Path;

use super::names::Names;

/// A source may name a header of the C++ frontend by this longer path.
const FRONTEND_FOLDER: &str = "torch/csrc/api/include/";

pub(super) const CUDA_CONTEXT: &str = "ATen/cuda/CUDAContext.h";
pub(super) const CUDA_STREAM: &str = "c10/cuda/CUDAStream.h";
pub(super) const TENSOR: &str = "ATen/core/Tensor.h";
/// It has `torch::empty` and the other factories. With [`PER_OPERATOR`] defined, it reads no other operators than theirs.
pub(super) const FACTORIES: &str = "torch/csrc/autograd/generated/variable_factories.h";
pub(super) const PER_OPERATOR: &str = "AT_PER_OPERATOR_HEADERS";
const TYPES: &str = "torch/types.h";
const ALL: &str = "torch/all.h";
const PYBIND: &str = "torch/csrc/utils/pybind.h";
const PYTHON: &str = "Python.h";

/// How much of torch a source includes, from least to most.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Weight {
    /// The tensor, one header for each operator, the factories if any is used, and of CUDA only the streams.
    Tensor,
    /// That, with `ATen/cuda/CUDAContext.h` where the source has it.
    TensorAndContext,
    /// `torch/types.h`, which has all operators, the factories and the namespace `torch`.
    Types,
    /// `torch/all.h`, which is the whole C++ frontend without Python.
    Frontend,
    /// What it includes now.
    Unchanged,
}

/// The heavy headers, each with the least weight at which a source keeps it.
const HEAVY: [(&str, Weight); 13] = [
    (CUDA_CONTEXT, Weight::TensorAndContext),
    ("ATen/ATen.h", Weight::Types),
    ("ATen/Functions.h", Weight::Types),
    ("ATen/NativeFunctions.h", Weight::Types),
    (TYPES, Weight::Types),
    (ALL, Weight::Frontend),
    ("torch/nn.h", Weight::Frontend),
    ("torch/nn/functional.h", Weight::Frontend),
    ("torch/script.h", Weight::Frontend),
    ("torch/serialize/tensor.h", Weight::Frontend),
    ("torch/extension.h", Weight::Unchanged),
    ("torch/python.h", Weight::Unchanged),
    ("torch/torch.h", Weight::Unchanged),
];

/// The headers that a word needs beside the tensor's, by how the word begins.
const FOR_WORDS: [(&str, &str); 10] = [
    ("AT_DISPATCH_", "ATen/Dispatch.h"),
    ("AT_PRIVATE_", "ATen/Dispatch.h"),
    ("TORCH_LIBRARY", "torch/library.h"),
    ("device_of", "ATen/DeviceGuard.h"),
    ("DeviceGuard", "c10/core/DeviceGuard.h"),
    ("OptionalDeviceGuard", "c10/core/DeviceGuard.h"),
    ("NoGradGuard", "ATen/core/grad_mode.h"),
    ("TensorArg", "ATen/TensorUtils.h"),
    ("globalContext", "ATen/Context.h"),
    ("irange", "c10/util/irange.h"),
];
/// The headers of names that the namespace `torch` has of its own.
const FOR_TORCH_NAMES: [(&str, &str); 7] = [
    ("NoGradGuard", "torch/utils.h"),
    ("autograd", "torch/autograd.h"),
    ("cuda", "torch/cuda.h"),
    ("fft", "torch/fft.h"),
    ("manual_seed", "torch/utils.h"),
    ("nn", "torch/nn/functional.h"),
    ("special", "torch/special.h"),
];

/// The least weight at which a source keeps a header. It is `None` for one that is not heavy.
pub(super) fn weight_of(header: &str) -> Option<Weight> {
    let name = header.strip_prefix(FRONTEND_FOLDER).unwrap_or(header);
    HEAVY.iter().find(|(heavy, _)| *heavy == name).map(|(_, weight)| *weight)
}

/// Whether a header is one that gathers much of torch, and not only its CUDA context.
pub(super) fn is_umbrella(header: &str) -> bool {
    weight_of(header) >= Some(Weight::Types)
}

/// Whether a header reads `Python.h`, and so belongs only where Python is used.
pub(super) fn is_for_python(header: &str) -> bool {
    [PYBIND, PYTHON].contains(&header)
}

/// The header of an operator, if the torch in the folder `include` has one of that name.
fn of_operator(name: &str, include: &Path) -> Option<String> {
    Some(format!("ATen/ops/{name}.h")).filter(|header| include.join(header).is_file())
}

/// The header that code with these names needs for Python, if it uses Python.
pub(super) fn for_python(names: &Names) -> Option<&'static str> {
    if ["PYBIND11_MODULE", "pybind11", "py"].iter().any(|word| names.words.contains(*word)) {
        return Some(PYBIND);
    }
    ["PyObject", "PyMODINIT_FUNC"].iter().any(|word| names.words.contains(*word)).then_some(PYTHON)
}

/// What takes the place of the `dropped` headers at a weight, for code with these names. Its aliases count as `at`'s.
pub(super) fn replacements(weight: Weight, dropped: &[&String], names: &Names, include: &Path) -> Vec<String> {
    let mut headers = Vec::new();
    let mut add = |header: &str| headers.push(header.to_owned());
    match weight {
        Weight::Tensor | Weight::TensorAndContext => {
            if dropped.iter().any(|header| *header == CUDA_CONTEXT) && names.has_word_starting("getCurrentCUDAStream") {
                add(CUDA_STREAM);
            }
            let operators = names.in_at.iter().filter_map(|name| of_operator(name, include));
            operators.for_each(|header| add(&header));
            if names.in_torch.iter().any(|name| of_operator(name, include).is_some()) {
                add(FACTORIES);
            }
            FOR_WORDS.iter().filter(|(word, _)| names.has_word_starting(word)).for_each(|(_, header)| add(header));
            if names.in_at.iter().chain(&names.in_torch).any(|name| name != "cuda") || names.words.contains("c10") {
                add(TENSOR);
            } else if names.has_word_starting("TORCH_CHECK") {
                add("c10/util/Exception.h");
            }
        }
        Weight::Types => add(TYPES),
        Weight::Frontend => add(ALL),
        Weight::Unchanged => {}
    }
    if weight < Weight::Frontend {
        let used = FOR_TORCH_NAMES.iter().filter(|(name, _)| names.in_torch.contains(*name));
        used.for_each(|(_, header)| add(header));
        if names.has_word_starting("TORCH_VERSION") {
            add("torch/version.h");
        }
    }
    if dropped.iter().any(|header| weight_of(header) == Some(Weight::Unchanged)) {
        for_python(names).into_iter().for_each(add);
    }
    headers
}
