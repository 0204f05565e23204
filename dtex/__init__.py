"""Label texture images from a few examples."""

lazy from dtex.classifiers.lccrc_estimator import LCCRC
lazy from dtex.classifiers.lmnn_estimator import LMNN
lazy from dtex.errors import DtexError, ExecutionError, InputError
lazy from dtex.estimator import TextureClassifier
lazy from dtex.estimator.anomaly_detector import AnomalyDetector
lazy from dtex.estimator.segmenter import TextureSegmenter
lazy from dtex.features.klein.descriptor import klein_descriptor
lazy from dtex.features.sift.dense import dense_sift
lazy from dtex.features.sparse_coding.dictionary import learn_dictionary
lazy from dtex.features.sparse_coding.lasso import sparse_encode
lazy from dtex.images.source import read_image

__version__ = "0.2.0.dev0"
__all__ = [
    "LCCRC",
    "LMNN",
    "AnomalyDetector",
    "DtexError",
    "ExecutionError",
    "InputError",
    "TextureClassifier",
    "TextureSegmenter",
    "dense_sift",
    "klein_descriptor",
    "learn_dictionary",
    "read_image",
    "sparse_encode",
]
