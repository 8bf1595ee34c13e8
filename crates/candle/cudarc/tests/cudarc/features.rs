//! Cargo cannot resolve a dependent that enables a feature which the stand-in lacks.

/// The features of cudarc 0.19.10.
const FEATURES: &str = "\
    cublas cublaslt cuda-11040 cuda-11050 cuda-11060 cuda-11070 cuda-11080 cuda-12000 \
    cuda-12010 cuda-12020 cuda-12030 cuda-12040 cuda-12050 cuda-12060 cuda-12080 cuda-12090 \
    cuda-13000 cuda-13010 cuda-13020 cuda-13030 cuda-13040 cuda-version-from-build-system \
    cudnn cudnn-08009 cudnn-09010 cudnn-09021 cudnn-version-from-build-system cufft cufile \
    cupti curand cusolver cusolvermg cusparse cutensor cutensor-02003 cutensor-02004 \
    cutensor-02005 cutensor-02006 cutensor-version-from-build-system default driver \
    dynamic-linking dynamic-loading f16 f4 f8 fallback-dynamic-loading fallback-latest nccl \
    nccl-02018 nccl-02019 nccl-02020 nccl-02021 nccl-02022 nccl-02024 nccl-02025 nccl-02026 \
    nccl-02027 nccl-02028 nccl-02029 nccl-02030 nccl-version-from-build-system no-std nvrtc \
    nvtx runtime static-linking std";

#[test]
fn the_manifest_has_every_feature_of_cudarc() {
    let (_, table) = include_str!("../../Cargo.toml").split_once("[features]").unwrap();
    let actual = table.lines().filter_map(|line| Some(line.split_once(" = ")?.0));
    assert_eq!(Vec::from_iter(actual), Vec::from_iter(FEATURES.split(' ')));
}
