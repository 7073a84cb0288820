//! The vendors' libraries that are bound, and the functions, types and constants that are taken from each.

pub struct Library {
    pub module: &'static str,
    /// The struct of function pointers.
    pub table: &'static str,
    pub header: &'static str,
    pub functions: &'static str,
    /// The types of constants that no function's signature names.
    pub types: &'static str,
    pub constants: &'static str,
    /// Whether only `WAVEFILL_NEWER_HEADERS` has its header.
    pub is_newer: bool,
    /// C source to parse after the header.
    pub appendix: &'static str,
}

const PLAIN: Library = Library {
    module: "",
    table: "",
    header: "",
    functions: "",
    types: "",
    constants: "",
    is_newer: false,
    appendix: "",
};

pub const LIBRARIES: [Library; 22] = [
    // OpenBLAS and BLIS have the same CBLAS calls as MKL.
    Library {
        module: "mkl",
        table: "Mkl",
        header: "mkl.h",
        functions: "cblas_[sd]gemm(_batch)? cblas_gemm_(bf16bf16|f16f16)f32 MKL_Get_Version MKL_Set_Num_Threads_Local",
        constants: "CblasRowMajor CblasNoTrans CblasTrans",
        is_newer: true,
        ..PLAIN
    },
    Library {
        module: "openblas",
        table: "Openblas",
        header: "openblas_config.h",
        appendix: "#include <cblas.h>",
        functions: "openblas_(set_num_threads|get_config) cblas_s[bh]gemm",
        constants: "CblasRowMajor",
        is_newer: true,
        ..PLAIN
    },
    Library {
        module: "blis",
        table: "Blis",
        header: "blis/blis.h",
        functions: "bli_(init|thread_set_num_threads|info_get_version_str|info_get_blas_int_type_size|arch_query_id|arch_string)",
        constants: "BLIS_ARCH_GENERIC",
        is_newer: true,
        ..PLAIN
    },
    Library {
        module: "dnnl",
        table: "Dnnl",
        header: "dnnl.h",
        appendix: "#include <dnnl_debug.h>\n#include <omp.h>",
        functions: "dnnl_(version|sgemm|status2str|cpu_isa2str|get_effective_cpu_isa|engine_create) omp_set_num_threads \
            dnnl_(stream|memory|primitive|primitive_attr|post_ops)_(create|destroy) dnnl_memory_set_data_handle \
            dnnl_memory_desc_(create_with_strides|get_size|destroy) dnnl_matmul_primitive_desc_create dnnl_primitive_execute \
            dnnl_primitive_desc_(query|query_md|destroy) dnnl_primitive_attr_set_(post_ops|scratchpad_mode) \
            dnnl_post_ops_append_(eltwise|sum)",
        constants: "dnnl_success dnnl_unimplemented dnnl_cpu dnnl_f16 dnnl_bf16 dnnl_f32 dnnl_data_type_undef \
            dnnl_stream_default_flags dnnl_eltwise_relu dnnl_eltwise_gelu_erf dnnl_scratchpad_mode_user \
            dnnl_query_scratchpad_md dnnl_query_impl_info_str \
            DNNL_ARG_(SRC|WEIGHTS|BIAS|DST|SCRATCHPAD)",
        types: "dnnl_stream_flags_t",
        is_newer: true,
    },
    Library {
        module: "libxsmm",
        table: "Libxsmm",
        header: "libxsmm.h",
        functions: "libxsmm_(init|get_target_arch|cpuid_dot_pack_factor) libxsmm_dispatch_(gemm|brgemm_ext|meltw_unary)",
        types: "libxsmm_(gemm_flags|meltw_binary_flags)",
        constants: "LIBXSMM_DATATYPE_F64 LIBXSMM_DATATYPE_F32 LIBXSMM_DATATYPE_BF16 LIBXSMM_GEMM_FLAG_TRANS_A \
            LIBXSMM_GEMM_FLAG_TRANS_B LIBXSMM_GEMM_FLAG_BETA_0 LIBXSMM_GEMM_FLAG_VNNI_A LIBXSMM_GEMM_BATCH_REDUCE_NONE \
            LIBXSMM_MELTW_TYPE_UNARY_IDENTITY LIBXSMM_MELTW_TYPE_UNARY_RELU \
            LIBXSMM_MELTW_TYPE_UNARY_TRANSFORM_NORM_TO_NORMT LIBXSMM_MELTW_TYPE_UNARY_TRANSFORM_NORM_TO_VNNI2 \
            LIBXSMM_MELTW_TYPE_BINARY_ADD LIBXSMM_MELTW_FLAG_BINARY_BCAST_COL_IN_0",
        is_newer: true,
        ..PLAIN
    },
    Library {
        module: "libxsmm1",
        table: "Libxsmm1",
        header: "libxsmm_frontend.h",
        appendix: "#include <libxsmm.h>",
        functions: "libxsmm_([sd]mmdispatch|otrans)",
        is_newer: true,
        ..PLAIN
    },
    Library {
        module: "openvino",
        table: "Openvino",
        header: "openvino/c/openvino.h",
        functions: "ov_get_(openvino_version|last_err_msg) ov_free ov_core_(create|set_property|compile_model) \
            ov_core_read_model(_from_memory_buffer)? ov_model_(const_input_by_name|reshape) ov_port_get_element_type \
            ov_compiled_model_(create_infer_request|(in|out)put_by_name) ov_tensor_create_from_host_ptr \
            ov_infer_request_(set_tensor_by_const_port|infer) \
            ov_(version|core|model|compiled_model|infer_request|tensor|output_const_port)_free",
        constants: "OK F32",
        ..PLAIN
    },
    Library {
        module: "opencl",
        table: "Cl",
        header: "CL/cl.h",
        functions: "clGet(Platform|Device)(IDs|Info) clCreate(Context|CommandQueue|Buffer|SubBuffer|Kernel) \
            clCreateProgramWith(Source|Binary) clBuildProgram clGetProgram(Build)?Info clSetKernelArg clFlush clFinish \
            clRelease(MemObject|Program|Kernel|Event) clWaitForEvents clGetEventInfo \
            clEnqueue(Read|Write|Copy|Fill)Buffer clEnqueueNDRangeKernel",
        constants: "CL_SUCCESS CL_TRUE CL_PLATFORM_NAME CL_DRIVER_VERSION CL_MEM_READ_WRITE CL_DEVICE_TYPE(_ALL|_CPU)? \
            CL_DEVICE_(NAME|VENDOR_ID|EXTENSIONS|OPENCL_C_VERSION|AVAILABLE|COMPILER_AVAILABLE|ENDIAN_LITTLE) \
            CL_DEVICE_MAX_(COMPUTE_UNITS|CLOCK_FREQUENCY|WORK_GROUP_SIZE|MEM_ALLOC_SIZE) CL_DEVICE_NATIVE_VECTOR_WIDTH_FLOAT \
            CL_DEVICE_(GLOBAL|LOCAL)_MEM_SIZE CL_DEVICE_HOST_UNIFIED_MEMORY CL_PROGRAM_(BUILD_LOG|BINARY_SIZES|BINARIES) \
            CL_MEM_OBJECT_ALLOCATION_FAILURE CL_OUT_OF_(RESOURCES|HOST_MEMORY) CL_BUILD_PROGRAM_FAILURE \
            CL_INVALID_(VALUE|BUFFER_SIZE|WORK_GROUP_SIZE|COMMAND_QUEUE|KERNEL_ARGS|ARG_SIZE) CL_DEVICE_NOT_AVAILABLE \
            CL_BUFFER_CREATE_TYPE_REGION CL_EVENT_COMMAND_EXECUTION_STATUS CL_RUNNING",
        ..PLAIN
    },
    Library {
        module: "clblast",
        table: "Clblast",
        header: "clblast_c.h",
        functions: "CLBlast[SD]gemm(WithTempBuffer|StridedBatched) CLBlast[SD]GemmTempBufferSize",
        constants: "CLBlastSuccess CLBlastLayoutColMajor CLBlastTransposeNo CLBlastTransposeYes CLBlastNoDoublePrecision",
        ..PLAIN
    },
    Library {
        module: "hip",
        table: "Hip",
        header: "hip/hip_runtime_api.h",
        functions: "hipInit hipRuntimeGetVersion hipGetErrorName hipGetLastError hipGetDeviceCount hipSetDevice \
            hipGetDevice hipDeviceSynchronize hipStreamIsCapturing hipDeviceGetPCIBusId \
            hipDeviceGet hipDeviceGetName hipDeviceTotalMem hipDeviceGetAttribute hipGetDeviceProperties hipMalloc \
            hipFree hipMemcpy(HtoD|DtoH|DtoD)Async hipMemsetD32Async hipModuleLoadData hipModuleUnload \
            hipModuleGetFunction hipModuleLaunchKernel hipStreamCreateWithFlags hipStreamDestroy \
            hipStreamSynchronize hipStreamWaitEvent hipStreamAddCallback hipStreamBeginCapture hipStreamEndCapture \
            hipEventCreateWithFlags hipEventDestroy hipEventRecord hipEventElapsedTime hipGraphInstantiateWithFlags \
            hipGraphLaunch hipGraphDestroy hipGraphExecDestroy hipModuleLaunchCooperativeKernel hipHostMalloc hipHostFree \
            hipModuleOccupancyMaxActiveBlocksPerMultiprocessor",
        types: "hipDeviceArch_t",
        constants: "hipSuccess hipErrorOutOfMemory hipErrorNoDevice hipDeviceAttributeMultiprocessorCount \
            hipStreamCaptureModeRelaxed hipStreamNonBlocking hipEventDefault hipEventDisableTiming \
            hipEventDisableSystemFence \
            hipDeviceAttributeIntegrated hipDeviceAttributeWallClockRate hipStreamCaptureStatusNone \
            hipDeviceAttributeCooperativeLaunch hipHostMallocCoherent hipStreamCaptureStatusInvalidated",
        ..PLAIN
    },
    Library {
        module: "hip6",
        table: "Hip6",
        header: "hip/hip_runtime_api.h",
        functions: "hipGetDevicePropertiesR0600",
        types: "hipDeviceArch_t",
        is_newer: true,
        ..PLAIN
    },
    Library {
        module: "cuda",
        table: "Cuda",
        header: "cuda.h",
        functions: "cuInit cuDriverGetVersion cuGetErrorName cuDeviceGetCount cuDeviceGet cuDeviceGetName \
            cuDeviceTotalMem_v2 cuDeviceGetAttribute cuDevicePrimaryCtxRetain cuMemAlloc_v2 \
            cuCtxPushCurrent_v2 cuCtxPopCurrent_v2 cuCtxGetDevice cuCtxSynchronize cuFuncSetAttribute \
            cuStreamIsCapturing cuDeviceGetPCIBusId \
            cuMemFree_v2 cuMemcpy(HtoD|DtoH|DtoD)Async_v2 cuMemsetD32Async cuModuleLoadData cuModuleUnload \
            cuModuleGetFunction cuLaunchKernel cuLaunchKernelEx cuLaunchCooperativeKernel cuMemHostAlloc cuMemFreeHost \
            cuStreamCreate cuStreamDestroy_v2 cuStreamSynchronize \
            cuStreamWaitEvent cuStreamAddCallback cuStreamBeginCapture_v2 cuStreamEndCapture cuEventCreate \
            cuEventDestroy_v2 cuEventRecord cuEventElapsedTime cuGraphInstantiateWithFlags cuGraphLaunch \
            cuGraphDestroy cuGraphExecDestroy cuOccupancyMaxActiveBlocksPerMultiprocessor \
            cuOccupancyMaxActiveClusters",
        types: "CUstream_flags CUevent_flags",
        constants: "CUDA_SUCCESS CUDA_ERROR_OUT_OF_MEMORY CUDA_ERROR_NO_DEVICE \
            CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR \
            CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR CU_STREAM_CAPTURE_MODE_RELAXED CU_STREAM_NON_BLOCKING \
            CU_EVENT_DEFAULT CU_EVENT_DISABLE_TIMING CU_DEVICE_ATTRIBUTE_INTEGRATED \
            CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES CU_STREAM_CAPTURE_STATUS_NONE \
            CU_STREAM_CAPTURE_STATUS_INVALIDATED \
            CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION \
            CU_DEVICE_ATTRIBUTE_COOPERATIVE_LAUNCH CU_MEMHOSTALLOC_DEVICEMAP",
        // CUDA 13's header renames this one to a symbol that older drivers lack; every driver has the first name.
        appendix: "#undef cuEventElapsedTime\nextern __typeof__(cuEventElapsedTime_v2) cuEventElapsedTime;",
        ..PLAIN
    },
    Library {
        module: "rocblas",
        table: "Rocblas",
        header: "rocblas/rocblas.h",
        functions: "rocblas_get_version_string rocblas_status_to_string rocblas_create_handle \
            rocblas_destroy_handle rocblas_set_stream rocblas_set_atomics_mode rocblas_sgemm \
            rocblas_sgemm_strided_batched rocblas_gemm_strided_batched_ex \
            rocblas_gemm_strided_batched_ex_get_solutions rocblas_dgemm rocblas_dgemm_strided_batched \
            rocblas_set_math_mode rocblas_[sd]gemm_grouped_batched rocblas_gemm_grouped_batched_ex",
        constants: "rocblas_status_success rocblas_status_not_implemented rocblas_operation_none \
            rocblas_atomics_allowed rocblas_datatype_f32_r rocblas_gemm_algo_standard \
            rocblas_gemm_algo_solution_index rocblas_operation_transpose rocblas_datatype_f64_r \
            rocblas_datatype_f16_r rocblas_datatype_bf16_r rocblas_datatype_i8_r rocblas_datatype_i32_r \
            rocblas_status_invalid_size rocblas_status_invalid_value",
        // These are newer than the header. The math mode is an enum, and the grouped calls are as in rocBLAS 5.7.
        appendix: "rocblas_status rocblas_set_math_mode(rocblas_handle, unsigned);\n\
            #define SIZES rocblas_handle, const rocblas_operation*, const rocblas_operation*, const int*, const int*, const int*\n\
            #define TYPED(T) SIZES, const T*, const T* const*, const int*, const T* const*, const int*, const T*, \
                T* const*, const int*, int, const int*\n\
            #define READ const void* const*, rocblas_datatype, const int*\n\
            rocblas_status rocblas_sgemm_grouped_batched(TYPED(float));\n\
            rocblas_status rocblas_dgemm_grouped_batched(TYPED(double));\n\
            rocblas_status rocblas_gemm_grouped_batched_ex(SIZES, const void*, READ, READ, const void*, READ, \
                void* const*, rocblas_datatype, const int*, int, const int*, rocblas_datatype, rocblas_gemm_algo, uint32_t);",
        ..PLAIN
    },
    Library {
        module: "cublas",
        table: "Cublas",
        header: "cublas_v2.h",
        functions: "cublasGetProperty cublasGetStatusName cublasCreate_v2 cublasDestroy_v2 cublasSetStream_v2 \
            cublasSetWorkspace_v2 cublasGemmEx cublasGemmStridedBatchedEx cublasGemmGroupedBatchedEx cublasSetMathMode",
        constants: "CUBLAS_STATUS_SUCCESS CUBLAS_STATUS_NOT_SUPPORTED CUBLAS_OP_N MAJOR_VERSION MINOR_VERSION \
            PATCH_LEVEL CUBLAS_OP_T CUBLAS_GEMM_DEFAULT CUDA_R_32F CUDA_R_64F CUDA_R_16F CUDA_R_16BF \
            CUBLAS_COMPUTE_32F CUBLAS_COMPUTE_32F_FAST_TF32 CUBLAS_COMPUTE_64F CUBLAS_COMPUTE_32I CUDA_R_8I CUDA_R_32I \
            CUBLAS_STATUS_INVALID_VALUE CUBLAS_STATUS_ARCH_MISMATCH CUBLAS_DEFAULT_MATH \
            CUBLAS_MATH_DISALLOW_REDUCED_PRECISION_REDUCTION",
        ..PLAIN
    },
    Library {
        module: "cublaslt",
        table: "CublasLt",
        header: "cublasLt.h",
        functions: "cublasLtGetVersion cublasLtCreate cublasLtDestroy cublasLtMatmulDescCreate \
            cublasLtMatmulDescDestroy cublasLtMatrixLayoutCreate cublasLtMatrixLayoutSetAttribute \
            cublasLtMatrixLayoutDestroy cublasLtMatmulPreferenceCreate cublasLtMatmulPreferenceSetAttribute \
            cublasLtMatmulPreferenceDestroy cublasLtMatmulAlgoGetHeuristic cublasLtMatmul \
            cublasLtMatmulDescSetAttribute",
        types: "cublasOperation_t cublasLtEpilogue_t cublasLtMatmulMatrixScale_t",
        constants: "CUBLAS_STATUS_SUCCESS CUBLAS_STATUS_NOT_SUPPORTED CUBLAS_STATUS_INVALID_VALUE \
            CUDA_R_32F CUDA_R_64F CUDA_R_16F CUDA_R_16BF CUBLAS_COMPUTE_32F CUBLAS_COMPUTE_32F_FAST_TF32 \
            CUBLAS_COMPUTE_64F CUBLAS_OP_N CUBLAS_OP_T CUBLASLT_MATMUL_DESC_TRANSA CUBLASLT_MATMUL_DESC_TRANSB \
            CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET \
            CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES CUBLAS_STATUS_ARCH_MISMATCH CUBLAS_COMPUTE_32I \
            CUDA_R_8I CUDA_R_32I CUDA_R_8F_E4M3 CUDA_R_8F_E5M2 \
            CUBLASLT_MATMUL_DESC_EPILOGUE CUBLASLT_MATMUL_DESC_BIAS_POINTER \
            CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES \
            CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES \
            CUBLASLT_MATMUL_DESC_BIAS_DATA_TYPE CUBLASLT_EPILOGUE_BIAS CUBLASLT_EPILOGUE_RELU \
            CUBLASLT_EPILOGUE_RELU_BIAS CUBLASLT_EPILOGUE_GELU CUBLASLT_EPILOGUE_GELU_BIAS \
            CUBLAS_COMPUTE_32F_EMULATED_16BFX9 CUBLAS_COMPUTE_64F_EMULATED_FIXEDPOINT \
            CUDA_R_4F_E2M1 CUBLAS_COMPUTE_32F_FAST_16F CUBLAS_COMPUTE_32F_FAST_16BF CUBLASLT_MATRIX_LAYOUT_ORDER \
            CUBLASLT_MATMUL_DESC_A_SCALE_POINTER CUBLASLT_MATMUL_DESC_B_SCALE_POINTER \
            CUBLASLT_MATMUL_DESC_C_SCALE_POINTER CUBLASLT_MATMUL_DESC_D_SCALE_POINTER \
            CUBLASLT_MATMUL_DESC_A_SCALE_MODE CUBLASLT_MATMUL_DESC_B_SCALE_MODE \
            CUBLASLT_MATMUL_MATRIX_SCALE_OUTER_VEC_32F CUBLASLT_MATMUL_MATRIX_SCALE_VEC32_UE8M0 \
            CUBLASLT_MATMUL_MATRIX_SCALE_VEC16_UE4M3 CUBLASLT_MATMUL_MATRIX_SCALE_VEC128_32F \
            CUBLASLT_MATMUL_MATRIX_SCALE_BLK128x128_32F",
        ..PLAIN
    },
    Library {
        module: "hipblaslt",
        table: "HipblasLt",
        header: "hipblaslt/hipblaslt.h",
        functions: "hipblasLtGetVersion hipblasLtCreate hipblasLtDestroy hipblasLtMatmulDescCreate \
            hipblasLtMatmulDescDestroy hipblasLtMatrixLayoutCreate hipblasLtMatrixLayoutSetAttribute \
            hipblasLtMatrixLayoutDestroy hipblasLtMatmulPreferenceCreate hipblasLtMatmulPreferenceSetAttribute \
            hipblasLtMatmulPreferenceDestroy hipblasLtMatmulAlgoGetHeuristic hipblasLtMatmul \
            hipblasLtMatmulDescSetAttribute hipblasLtGetGitRevision",
        types: "hipblasOperation_t hipblasLtEpilogue_t hipblasLtMatmulMatrixScale_t hipblasLtOrder_t",
        constants: "HIPBLAS_STATUS_SUCCESS HIPBLAS_STATUS_NOT_SUPPORTED HIPBLAS_STATUS_INVALID_VALUE \
            HIP_R_32F HIP_R_64F HIP_R_16F HIP_R_16BF HIPBLAS_COMPUTE_32F HIPBLAS_COMPUTE_32F_FAST_TF32 \
            HIPBLAS_COMPUTE_64F HIPBLAS_OP_N HIPBLAS_OP_T HIPBLASLT_MATMUL_DESC_TRANSA HIPBLASLT_MATMUL_DESC_TRANSB \
            HIPBLASLT_MATRIX_LAYOUT_BATCH_COUNT HIPBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET \
            HIPBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES HIPBLAS_STATUS_ARCH_MISMATCH HIPBLAS_COMPUTE_32I \
            HIP_R_8I HIP_R_32I HIP_R_8F_E4M3 HIP_R_8F_E5M2 HIP_R_8F_E4M3_FNUZ HIP_R_8F_E5M2_FNUZ \
            HIPBLASLT_MATMUL_DESC_EPILOGUE HIPBLASLT_MATMUL_DESC_BIAS_POINTER \
            HIPBLASLT_MATMUL_DESC_BIAS_DATA_TYPE HIPBLASLT_EPILOGUE_BIAS HIPBLASLT_EPILOGUE_RELU \
            HIPBLASLT_EPILOGUE_RELU_BIAS HIPBLASLT_EPILOGUE_GELU HIPBLASLT_EPILOGUE_GELU_BIAS \
            HIP_R_4F_E2M1 HIPBLAS_COMPUTE_32F_FAST_16F HIPBLAS_COMPUTE_32F_FAST_16BF HIPBLASLT_MATRIX_LAYOUT_ORDER \
            HIPBLASLT_MATMUL_DESC_A_SCALE_POINTER HIPBLASLT_MATMUL_DESC_B_SCALE_POINTER \
            HIPBLASLT_MATMUL_DESC_C_SCALE_POINTER HIPBLASLT_MATMUL_DESC_D_SCALE_POINTER \
            HIPBLASLT_MATMUL_DESC_A_SCALE_MODE HIPBLASLT_MATMUL_DESC_B_SCALE_MODE \
            HIPBLASLT_MATMUL_MATRIX_SCALE_OUTER_VEC_32F HIPBLASLT_MATMUL_MATRIX_SCALE_VEC32_UE8M0 \
            HIPBLASLT_ORDER_COL16_4R8 HIPBLASLT_ORDER_COL16_4R16",
        is_newer: true,
        ..PLAIN
    },
    Library {
        module: "magma",
        table: "Magma",
        header: "magma_v2.h",
        functions: "magma_version magma_init magma_queue_create_from_hip_internal \
            magma_queue_create_from_cuda_internal magma_queue_destroy_internal magmablas_sgemm_vbatched_max_nocheck \
            magmablas_dgemm_vbatched_max_nocheck",
        constants: "MagmaNoTrans MagmaTrans",
        is_newer: true,
        // A header declares only its own vendor's. The other takes the same number of handles.
        appendix: "extern \"C\" __typeof__(magma_queue_create_from_hip_internal) magma_queue_create_from_cuda_internal;",
        ..PLAIN
    },
    Library {
        module: "cudnn",
        table: "Cudnn",
        header: "cudnn.h",
        functions: "cudnnGetVersion cudnnGetErrorString cudnnCreate cudnnDestroy cudnnSetStream \
            cudnn(Create|Destroy)(Tensor|Filter|Convolution|Activation|Pooling)Descriptor \
            cudnnSet(Tensor4d|Filter4d|Convolution2d|Activation|Pooling2d)Descriptor cudnnSetConvolutionGroupCount \
            cudnnSetConvolutionMathType cudnnGetConvolutionForwardWorkspaceSize cudnnConvolutionForward \
            cudnnSetTensor4dDescriptorEx cudnnConvolutionBiasActivationForward cudnnPoolingForward \
            cudnn(Create|Destroy|Set)(Dropout|RNNData)Descriptor cudnn(Create|Destroy)RNNDescriptor cudnnSetRNNDescriptor_v8 \
            cudnnSetTensorNdDescriptor cudnnBuildRNNDynamic cudnnGetRNN(TempSpaceSizes|WeightSpaceSize|WeightParams) \
            cudnnRNNForward",
        constants: "CUDNN_STATUS_SUCCESS CUDNN_DATA_FLOAT CUDNN_DATA_HALF CUDNN_DATA_BFLOAT16 CUDNN_TENSOR_NCHW \
            CUDNN_TENSOR_NHWC CUDNN_CROSS_CORRELATION CUDNN_FMA_MATH CUDNN_TENSOR_OP_MATH CUDNN_ACTIVATION_RELU \
            CUDNN_ACTIVATION_IDENTITY CUDNN_NOT_PROPAGATE_NAN CUDNN_CONVOLUTION_FWD_ALGO_IMPLICIT_PRECOMP_GEMM \
            CUDNN_CONVOLUTION_FWD_ALGO_COUNT CUDNN_POOLING_MAX CUDNN_POOLING_AVERAGE_COUNT_INCLUDE_PADDING \
            CUDNN_POOLING_AVERAGE_COUNT_EXCLUDE_PADDING CUDNN_RNN_ALGO_STANDARD CUDNN_RNN_ALGO_PERSIST_STATIC \
            CUDNN_RNN_ALGO_PERSIST_DYNAMIC CUDNN_RNN_ALGO_PERSIST_STATIC_SMALL_H CUDNN_RNN_RELU CUDNN_RNN_TANH CUDNN_LSTM \
            CUDNN_GRU CUDNN_RNN_NO_BIAS CUDNN_RNN_DOUBLE_BIAS CUDNN_UNIDIRECTIONAL CUDNN_BIDIRECTIONAL CUDNN_LINEAR_INPUT \
            CUDNN_RNN_DATA_LAYOUT_SEQ_MAJOR_UNPACKED CUDNN_RNN_DATA_LAYOUT_SEQ_MAJOR_PACKED CUDNN_FWD_MODE_INFERENCE \
            CUDNN_RNN_PADDED_IO_ENABLED CUDNN_DEFAULT_MATH",
        is_newer: true,
        ..PLAIN
    },
    Library {
        module: "miopen",
        table: "Miopen",
        header: "miopen/miopen.h",
        functions: "miopenGetVersion miopenGetErrorString miopenCreateWithStream miopenDestroy miopenSetStream \
            miopen(Create|Destroy)((Tensor|Convolution|Pooling|Activation)Descriptor|FusionPlan|OperatorArgs) \
            miopenSetTensorDescriptor miopenInitConvolutionDescriptor miopenSetConvolutionGroupCount \
            miopenSetConvolutionFindMode miopenSetTuningPolicy miopenConvolutionForwardGetWorkSpaceSize \
            miopenFindConvolutionForwardAlgorithm miopenConvolutionForward miopenCreateOp(Conv|Bias|Activation)Forward \
            miopenSetOpArgs(Conv|Bias|Activ)Forward miopenCompileFusionPlan miopenExecuteFusionPlan(_v2)? \
            miopenFusionPlanGetWorkSpaceSize miopenSetActivationDescriptor miopenConvolutionBiasActivationForward \
            miopenSet2dPoolingDescriptor miopenPoolingForward miopen(Create|Destroy)(RNN|SeqTensor)Descriptor \
            miopenSetRNNDescriptor miopenSetRNNDataSeqTensorDescriptor miopenGetRNN(TempSpaceSizes|ParamsSize) \
            miopenGetRNNLayer(Param|Bias)Offset miopenRNNForward",
        constants: "miopenStatusSuccess miopenFloat miopenHalf miopenBFloat16 miopenConvolution \
            miopenConvolutionFindModeNormal miopenVerticalFusion miopenActivationRELU miopenPoolingMax \
            miopenPoolingAverage miopenPoolingAverageInclusive miopenConvolutionFwdAlgoImplicitGEMM miopenRNNRELU \
            miopenRNNTANH miopenLSTM miopenGRU miopenRNNlinear miopenRNNdefault miopenRNNTraining \
            miopenRNNunidirection miopenRNNbidirection miopenRNNNoBias miopenRNNwithBias miopenRNNInference \
            miopenRNNDataSeqMajorNotPadded miopenRNNDataSeqMajorPadded miopenTuningPolicyNone miopenTuningPolicySearch",
        is_newer: true,
        ..PLAIN
    },
    Library {
        module: "nvml",
        table: "Nvml",
        header: "nvml.h",
        functions: "nvmlInit_v2 nvmlSystemGetDriverVersion nvmlDeviceGetHandleByPciBusId_v2 nvmlDeviceGetClockInfo \
            nvmlDeviceGetCurrentClocksEventReasons nvmlDeviceGetCurrentClocksThrottleReasons \
            nvmlDeviceGetFieldValues nvmlDeviceGetPowerUsage nvmlDeviceGetEnforcedPowerLimit",
        constants: "NVML_SUCCESS NVML_CLOCK_SM NVML_CLOCK_MEM NVML_SYSTEM_DRIVER_VERSION_BUFFER_SIZE \
            nvmlClocksEventReasonSwPowerCap nvmlClocksThrottleReasonHwSlowdown \
            nvmlClocksEventReasonSwThermalSlowdown nvmlClocksThrottleReasonHwThermalSlowdown \
            nvmlClocksThrottleReasonHwPowerBrakeSlowdown NVML_FI_DEV_POWER_INSTANT NVML_VALUE_TYPE_UNSIGNED_INT",
        ..PLAIN
    },
    Library {
        module: "cuda_profiler",
        table: "CudaProfiler",
        header: "cuda.h",
        functions: "cuProfilerStart cuProfilerStop",
        constants: "CUDA_SUCCESS",
        // Their header comes in a package of its own.
        appendix: "CUresult cuProfilerStart(void), cuProfilerStop(void);",
        ..PLAIN
    },
    Library {
        module: "roctx",
        table: "Roctx",
        header: "roctracer/roctx.h",
        functions: "roctxRangePushA roctxRangePop roctxProfilerPause roctxProfilerResume",
        is_newer: true,
        // Only rocprofiler-sdk's library has these. They take a thread, or 0 for the whole process.
        appendix: "extern \"C\" int roctxProfilerPause(uint64_t), roctxProfilerResume(uint64_t);",
        ..PLAIN
    },
];
