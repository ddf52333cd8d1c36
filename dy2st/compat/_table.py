"""Where each of Paddle's modules gets its names.

`paddle.a.b` has the public names of `dy2st.a.b`, if there is one, and then those of its rows:

    nn.layer.base:   the names that follow are in this module of dy2st; `:` alone is dy2st itself
    name             one of them, and `*` all of its public ones
    name=other       one that is called `other` there
    name>path        the module `paddle.path`
    @path            all the names of `paddle.path`
    !name            a name that can be imported, and raises when it is used

A key such as `a.{b,c}` is a row for each, and a module may have several rows.
"""

_SECOND_HOMES = {
    "nn": """
        nn: AdaptiveAvgPool1d=AdaptiveAvgPool1D AdaptiveAvgPool2d=AdaptiveAvgPool2D
        AdaptiveAvgPool3d=AdaptiveAvgPool3D AdaptiveMaxPool1d=AdaptiveMaxPool1D
        AdaptiveMaxPool2d=AdaptiveMaxPool2D AdaptiveMaxPool3d=AdaptiveMaxPool3D
        CircularPad1d=CircularPad1D CircularPad2d=CircularPad2D CircularPad3d=CircularPad3D
        ConstantPad1d=ConstantPad1D ConstantPad2d=ConstantPad2D ConstantPad3d=ConstantPad3D
        ReflectionPad1d=ReflectionPad1D ReflectionPad2d=ReflectionPad2D
        ReflectionPad3d=ReflectionPad3D ReplicationPad1d=ReplicationPad1D
        ReplicationPad2d=ReplicationPad2D ReplicationPad3d=ReplicationPad3D ZeroPad1d=ZeroPad1D
        ZeroPad2d=ZeroPad2D ZeroPad3d=ZeroPad3D UpsamplingBilinear2d=UpsamplingBilinear2D
        UpsamplingNearest2d=UpsamplingNearest2D
    """,
    "autograd": "autograd: Function=PyLayer",
    "nn.layer": "@nn",
    "nn.layer.{activation,common,container,conv,distance,layers,loss,norm,pooling}": "@nn",
    "nn.layer.{rnn,transformer,vision}": "@nn",
    "nn.layer.layers": "compat._switches: in_declarative_mode in_to_static_mode",
    "nn.layer.norm": "nn.layer.norm: _BatchNormBase=_BatchNorm",
    "nn.layer.conv": "compat._internals: _ConvNd",
    "nn.layer.transformer": """
        compat._internals: _convert_attention_mask _convert_param_attr_to_list
    """,
    "nn.functional.{activation,common,conv,distance,extension,input,loss}": "@nn.functional",
    "nn.functional.{norm,pooling,vision,flash_attention}": "@nn.functional",
    "nn.functional.conv": "compat._internals: _conv_nd",
    "nn.functional.flash_attention": "compat._fused: flash_attention",
    "nn.initializer.{assign,constant,initializer,kaiming,normal,uniform,xavier}": "@nn.initializer",
    "nn.parameter": ": Parameter",
    "nn.utils.{weight_norm_hook,spectral_norm_hook}": "@nn.utils",
    "tensor": ": create_parameter compat._internals: fill_constant",
    "tensor.{attribute,creation,logic,manipulation,math,ops,random,search,stat}": "@tensor",
    "tensor.linalg": "@tensor @linalg",
    "optimizer.{adadelta,adagrad,adam,adamax,adamw,lamb,lbfgs,momentum}": "@optimizer",
    "optimizer.{optimizer,rmsprop,sgd}": "@optimizer",
    "distribution.{bernoulli,beta,categorical,dirichlet,distribution,gamma}": "@distribution",
    "distribution.{gumbel,kl,laplace,multinomial,normal,transform,uniform}": "@distribution",
    "io.{reader,dataloader}": "@io",
    "io.dataloader.{batch_sampler,collate,dataset,sampler,worker}": "@io",
    "vision": "@vision.datasets @vision.models @vision.transforms",
    "metric.metrics": "@metric",
    "amp.{auto_cast,grad_scaler}": "@amp",
    "hapi.callbacks": "@callbacks",
    "hapi.model": "@hapi",
    "jit.{api,dy2static,dy2static.program_translator,translated_layer}": "@jit",
    "distributed.{collective,parallel,communication,auto_parallel}": "@distributed",
    "distributed.{auto_parallel.api,communication.group,communication.reduce}": "@distributed",
    "distributed.fleet.{recompute,recompute.recompute}": "distributed.fleet: recompute",
    "distributed.fleet.layers.mpu": "@distributed.fleet.meta_parallel",
    "distributed.fleet.layers.mpu.{mp_layers,random}": "@distributed.fleet.meta_parallel",
    "distributed.fleet.meta_parallel.{parallel_layers,parallel_layers.random}": """
        @distributed.fleet.meta_parallel
    """,
}

_STAND_INS = {
    "": """
        : float=float32 int=int32 get_cuda_rng_state=get_rng_state set_cuda_rng_state=set_rng_state
        tensor.engine.size: Size
        nn.functional: conv1d conv2d conv3d group_norm layer_norm
        compat._switches: __version__=full_version __git_commit__=commit disable_signal_handler
            get_cudnn_version get_flags set_flags
        compat._internals: float8_e4m3fn float8_e5m2 uint16
        paddle> core>base.core
    """,
    "version": "compat._switches: full_version major minor patch rc commit cuda cudnn",
    "device": """
        : is_compiled_with_custom_device is_compiled_with_rocm is_compiled_with_xpu
        compat._switches: device_count empty_cache get_all_custom_device_type get_available_device
            get_cudnn_version is_compiled_with_cinn=no is_compiled_with_ipu=no synchronize
    """,
    "cuda": """
        compat._switches: device_count empty_cache get_device_capability synchronize
            is_available=has_gpu
    """,
    "device.cuda": """
        compat._switches: device_count empty_cache synchronize get_device_capability
            max_memory_allocated=pool_size max_memory_reserved=pool_size memory_reserved=pool_size
    """,
    "{framework,base,base.framework,common_ops_import}": """
        : CPUPlace CUDAPlace ParamAttr Parameter get_default_dtype set_default_dtype no_grad
        compat._switches: in_dynamic_mode in_dygraph_mode=in_dynamic_mode in_pir_mode=no
            in_dynamic_or_pir_mode=yes use_pir_api=yes get_flags set_flags _current_expected_place
            _current_expected_place_=_current_expected_place _no_check_dy2st_diff=no_scope
            dygraph_only=unchanged non_static_only=unchanged
        compat._internals: EagerParamBase Variable convert_np_dtype_to_dtype_
        static: default_main_program default_startup_program Program program_guard
        compat._detection: LayerHelper
        core>base.core !Block !_dygraph_tracer
    """,
    "{framework,framework.io}": ": load save compat._internals: EagerParamBase",
    "framework.random": ": seed get_rng_state set_rng_state _manual_program_seed=seed",
    "{common_ops_import,base.data_feeder}": """
        compat._internals: check_dtype check_type check_variable_and_dtype convert_dtype
    """,
    "base.core": """
        : CPUPlace CUDAPlace is_compiled_with_cuda is_compiled_with_rocm is_compiled_with_xpu
        compat._internals: DataType VarDesc
        compat._switches: get_cuda_device_count=device_count set_prim_eager_enabled=no_effect
            _set_prim_all_enabled=no_effect
    """,
    "base.core.eager": ": Tensor",
    "{core,framework.core,base.libpaddle}": "@base.core eager>base.core.eager",
    "base.dygraph": ": no_grad",
    "base.dygraph.base": "compat._switches: in_to_static_mode in_declarative_mode",
    "base.layers": "",
    "base.param_attr": ": ParamAttr",
    "{_C_ops,_legacy_C_ops}": """
        compat._internals: argsort compat._detection: box_coder matrix_nms multiclass_nms3 prior_box
    """,
    "vision.transforms.functional": """
        vision.transforms._pictures: _is_numpy_image=is_array _is_pil_image=is_pil_image
        : _is_tensor_image=is_tensor
    """,
    "vision.datasets.folder": "@vision.datasets",
    "jit": "compat._switches: to_static set_code_level=no_effect set_verbosity=no_effect",
    "static": """
        : create_parameter compat._internals: Variable
        compat._switches: name_scope=no_scope
    """,
    "amp.auto_cast": "compat._switches: amp_state",
    "static.amp": "compat._switches: fp16_guard=no_scope",
    "utils.download": "compat._files: get_path_from_url get_weights_path_from_url is_url",
    "text": "compat._text: *",
    "dataset.common": "compat._files: md5file",
    "incubate": "compat._fused: softmax_mask_fuse softmax_mask_fuse_upper_triangle",
    "incubate.jit": "compat._switches: is_inference_mode=no",
    "incubate.{nn,nn.layer.fused_dropout_add,nn.layer.fused_linear}": "compat._fused_layers: *",
    "incubate.{nn,nn.layer.fused_transformer}": "compat._fused_transformer: *",
    "incubate.nn.functional": """
        compat._fused: fused_dropout_add fused_layer_norm fused_linear fused_matmul_bias
            fused_rms_norm fused_rotary_position_embedding swiglu
    """,
    "distributed": """
        distributed._communication: Group
        compat._fleet: ParallelEnv all_gather_object broadcast_object_list get_group is_initialized
            spawn _get_global_group=get_group
        compat._switches: is_available=yes in_auto_parallel_align_mode=no
    """,
    "distributed.parallel.parallel_helper": """
        compat._fleet: _is_parallel_ctx_initialized=is_initialized
    """,
    "distributed.fleet": """
        compat._fleet: init distributed_model distributed_optimizer distributed_scaler
            get_hybrid_communicate_group HybridCommunicateGroup is_first_worker
        distributed: worker_index=get_rank worker_num=get_world_size barrier_worker=barrier
        compat._fleet: DistributedStrategy fleet>distributed.fleet
    """,
    "distributed.fleet.base.topology": "compat._fleet: HybridCommunicateGroup",
    "distributed.fleet.meta_parallel": """
        compat._fleet_layers: * compat._fleet: get_rng_state_tracker
    """,
    "distributed.{collective,fleet.layers.mpu.mp_ops}": """
        compat._fleet: _c_concat=on_one_rank _c_identity=on_one_rank _c_split=on_one_rank
            _mp_allreduce=on_one_rank
    """,
    "distributed.fleet.utils.hybrid_parallel_util": """
        compat._fleet: fused_allreduce_gradients=on_one_rank
    """,
    "distributed.fleet.utils.sequence_parallel_utils": """
        compat._fleet: AllGatherOp=OneRankOp GatherOp=OneRankOp ReduceScatterOp=OneRankOp
            ScatterOp=OneRankOp mark_as_sequence_parallel_parameter=on_one_rank
            register_sequence_parallel_allreduce_hooks=on_one_rank
        compat._fleet_layers: ColumnSequenceParallelLinear=ColumnParallelLinear
            RowSequenceParallelLinear=RowParallelLinear
    """,
    "distributed.fleet.utils.log_util": "compat._fleet: logger",
}

# What the zoos import at the top of their files, for features that dy2st does not have.
_ONLY_IMPORTED = {
    "": "!CUDAPinnedPlace !CustomPlace !XPUPlace",
    "amp.auto_cast": "!amp_global_state",
    "audio.{features,functional,datasets}": "",
    "distributed": "!LocalLayer",
    "distributed.auto_parallel": "!get_mesh",
    "distributed.auto_parallel.intermediate.parallelize": """
        !has_parallelized_model !parallelize_model !parallelize_optimizer
    """,
    "distributed.auto_parallel.local_layer": "!LocalLayer",
    "distributed.checkpoint.load_state_dict": "!_load_state_dict !get_rank_to_read_files",
    "distributed.checkpoint.metadata": "!LocalTensorIndex !LocalTensorMetadata !Metadata",
    "distributed.checkpoint.utils": "!flatten_state_dict",
    "distributed.communication.reduce": "!_get_reduce_op",
    "distributed.{stream,communication.stream,fleet.auto}": "",
    "distributed.fleet": "!Fleet",
    "distributed.fleet.meta_optimizers.dygraph_optimizer": """
        !DygraphShardingOptimizer !DygraphShardingOptimizerV2 !HybridParallelOptimizer
        !_obtain_optimizer_parameters_list
    """,
    "distributed.fleet.meta_optimizers.dygraph_optimizer.dygraph_sharding_optimizer": """
        @distributed.fleet.meta_optimizers.dygraph_optimizer
    """,
    "distributed.fleet.meta_optimizers.dygraph_optimizer.hybrid_parallel_optimizer": """
        @distributed.fleet.meta_optimizers.dygraph_optimizer
    """,
    "distributed.fleet.{meta_parallel,model}": """
        !LayerDesc !LocalSharedLayerDesc !PipelineLayer !PipelineParallel !SharedLayerDesc
        !TensorParallel
    """,
    "distributed.fleet.meta_parallel.sharding.group_sharded_optimizer_stage2": """
        !GroupShardedOptimizerStage2
    """,
    "distributed.fleet.recompute.recompute": "!check_recompute_necessary !switch_rng_state_tracker",
    "distributed.fleet.utils.hybrid_parallel_util": "!obtain_optimizer_parameters_list",
    "distributed.fleet.utils.mix_precision_utils": "",
    "distributed.fleet.utils.timer_helper": "!_GPUEventTimer !get_timers",
    "distributed.parallel": "!sync_params_buffers",
    "distributed.sharding": "!group_sharded_parallel",
    "incubate.{optimizer,autograd}": "",
    "incubate.nn.functional": """
        !fused_bias_act !fused_moe !masked_multihead_attention !moe_dispatch !moe_ffn !moe_reduce
        !variable_length_memory_efficient_attention
    """,
    "inference": "!Config !PrecisionType !Predictor !create_predictor",
    "io.dataloader.dataloader_iter": "!_DataLoaderIterBase",
    "jit.layer": "!Layer",
    "nn.decode": "!BeamSearchDecoder !dynamic_decode",
    "nn.quant": "!llm_int8_linear !weight_dequantize !weight_only_linear !weight_quantize",
    "nn.quant.format": "!ConvertibleQuantedLayer",
    "pir": "!Block !Value",
    "profiler.utils": "!switch_job_schedule_profiler",
    "sparse": "",
    "static.quantization": "!PostTrainingQuantization",
    "utils.cpp_extension": "!CppExtension !CUDAExtension !load !setup",
    "utils.download": "!_decompress !_get_unique_endpoints",
    "utils.profiler": "",
}


def _expanded(key: str) -> list[str]:
    stem, _, choices = key.rstrip("}").partition("{")
    return [stem + choice for choice in choices.split(",")]


MODULES: dict[str, str] = {}
for _rows in (_SECOND_HOMES, _STAND_INS, _ONLY_IMPORTED):
    for _key, _row in _rows.items():
        for _path in _expanded(_key):
            MODULES[_path] = f"{MODULES.get(_path, '')} {_row}"
