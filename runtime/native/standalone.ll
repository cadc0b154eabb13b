; What an exported library needs in place of Python: the thread count and the fork handler.

@thread_count = internal global i64 1
@once = internal global [2 x i64] zeroinitializer, align 8  ; PTHREAD_ONCE_INIT

@own_variable = internal constant [23 x i8] c"TILEWRIGHT_NUM_THREADS\00"
@tvm_variable = internal constant [16 x i8] c"TVM_NUM_THREADS\00"
@openmp_variable = internal constant [16 x i8] c"OMP_NUM_THREADS\00"
@variables = internal constant [3 x ptr]
  [ptr @own_variable, ptr @tvm_variable, ptr @openmp_variable]
@quota_path = internal constant [23 x i8] c"/sys/fs/cgroup/cpu.max\00"
@read_mode = internal constant [2 x i8] c"r\00"
@quota_format = internal constant [8 x i8] c"%ld %ld\00"

declare ptr @getenv(ptr)
declare i64 @atol(ptr)
declare ptr @fopen(ptr, ptr)
declare i32 @fscanf(ptr, ptr, ...)
declare i32 @fclose(ptr)
declare i32 @sched_getaffinity(i32, i64, ptr)
declare i32 @__sched_cpucount(i64, ptr)
declare i32 @pthread_once(ptr, ptr)
declare i32 @pthread_atfork(ptr, ptr, ptr)

define internal i64 @available_cpus() nounwind {
entry:
  %mask = alloca [128 x i64]
  %quota.at = alloca i64
  %period.at = alloca i64
  call void @llvm.memset.p0.i64(ptr %mask, i8 0, i64 1024, i1 false)
  call i32 @sched_getaffinity(i32 0, i64 1024, ptr %mask)
  %cpus.narrow = call i32 @__sched_cpucount(i64 1024, ptr %mask)
  %cpus = sext i32 %cpus.narrow to i64
  %file = call ptr @fopen(ptr @quota_path, ptr @read_mode)
  %absent = icmp eq ptr %file, null
  br i1 %absent, label %unlimited, label %read
read:
  store i64 0, ptr %period.at
  call i32 (ptr, ptr, ...) @fscanf(ptr %file, ptr @quota_format, ptr %quota.at, ptr %period.at)
  call i32 @fclose(ptr %file)
  %period = load i64, ptr %period.at
  %numeric = icmp sgt i64 %period, 0
  br i1 %numeric, label %limited, label %unlimited
limited:
  %quota = load i64, ptr %quota.at
  %short = sub i64 %quota, 1
  %whole = sdiv i64 %short, %period
  %granted = add i64 %whole, 1
  %fewer = call i64 @llvm.smin.i64(i64 %cpus, i64 %granted)
  ret i64 %fewer
unlimited:
  ret i64 %cpus
}

define internal void @store_thread_count(i64 %count) nounwind {
  %positive = call i64 @llvm.smax.i64(i64 %count, i64 1)
  %bounded = call i64 @llvm.smin.i64(i64 %positive, i64 $maximum_threads)
  store atomic i64 %bounded, ptr @thread_count monotonic, align 8
  ret void
}

define internal void @configure() nounwind {
entry:
  call i32 @pthread_atfork(ptr null, ptr null, ptr @tilewright_forget_workers)
  call void @create_stack_key()
  br label %look
look:
  %index = phi i64 [0, %entry], [%index.next, %skip]
  %name.at = getelementptr ptr, ptr @variables, i64 %index
  %name = load ptr, ptr %name.at
  %text = call ptr @getenv(ptr %name)
  %unset = icmp eq ptr %text, null
  br i1 %unset, label %skip, label %parse
parse:
  %asked = call i64 @atol(ptr %text)
  %valid = icmp sgt i64 %asked, 0
  br i1 %valid, label %set, label %skip
skip:
  %index.next = add i64 %index, 1
  %more = icmp ult i64 %index.next, 3
  br i1 %more, label %look, label %default
default:
  %available = call i64 @available_cpus()
  br label %set
set:
  %count = phi i64 [%asked, %parse], [%available, %default]
  call void @store_thread_count(i64 %count)
  ret void
}

define void @tilewright_initialize() nounwind {
  call i32 @pthread_once(ptr @once, ptr @configure)
  ret void
}

define void @tilewright_set_num_threads(i32 %count) nounwind {
  call void @tilewright_initialize()
  %wide = sext i32 %count to i64
  call void @store_thread_count(i64 %wide)
  ret void
}

define i32 @tilewright_get_num_threads() nounwind {
  call void @tilewright_initialize()
  %wide = load atomic i64, ptr @thread_count monotonic, align 8
  %count = trunc i64 %wide to i32
  ret i32 %count
}

define internal i32 @refuse_packed_call(ptr %context, i32 %site, ptr %slots) nounwind {
  ret i32 $packed_call_failed
}

; Signals are the C program's own business.
define internal i32 @poll(ptr %context) nounwind {
  ret i32 0
}

; Run a kernel on its slots.
define internal i32 @tilewright.run(ptr %kernel, ptr %slots) nounwind {
  %context = alloca $context
  call void @tilewright_initialize()
  store $context
    { ptr @tilewright_parallel_for, ptr @tilewright_allocate, ptr @tilewright_release,
      ptr @refuse_packed_call, i64 0, [4 x i64] zeroinitializer }, ptr %context
  %status = call i32 @call_with_room(ptr %kernel, ptr %slots, ptr %context)
  ret i32 %status
}
