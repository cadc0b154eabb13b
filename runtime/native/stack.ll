; Room on the stack for a kernel.
;
; Each of a kernel's functions keeps up to 256 KB of scratch in its frame, and parallel loops nest
; them. A caller with less than 2 MB left, or on a stack that is not its thread's own (a fibre's),
; is moved to a block of scratch memory for the call.

; The lowest address of a thread's stack and its size, which are both zero if they are not known.
%Stack = type { i64, i64 }

@stack_key = internal global i32 0
@has_stack_key = internal global i8 0

declare ptr @calloc(i64, i64)
declare i32 @pthread_key_create(ptr, ptr)
declare ptr @pthread_getspecific(i32)
declare i32 @pthread_setspecific(i32, ptr)
declare i32 @pthread_attr_getstack(ptr, ptr, ptr)
$pthread_getattr_np

; To be called once, before any kernel.
define internal void @create_stack_key() nounwind {
  %error = call i32 @pthread_key_create(ptr @stack_key, ptr @free)
  %created = icmp eq i32 %error, 0
  %flag = zext i1 %created to i8
  store i8 %flag, ptr @has_stack_key
  ret void
}

define internal void @measure_stack(i32 %key) nounwind noinline {
entry:
  %attributes = alloca [16 x i64], align 16
  %stack = call ptr @calloc(i64 1, i64 16)
  %granted = icmp ne ptr %stack, null
  br i1 %granted, label %ask, label %return
ask:
  call i32 @pthread_setspecific(i32 %key, ptr %stack)
  %thread = call i64 @pthread_self()
  %error = call i32 @pthread_getattr_np(i64 %thread, ptr %attributes)
  %told = icmp eq i32 %error, 0
  br i1 %told, label %record, label %return
record:
  %size.at = getelementptr %Stack, ptr %stack, i64 0, i32 1
  call i32 @pthread_attr_getstack(ptr %attributes, ptr %stack, ptr %size.at)
  call i32 @pthread_attr_destroy(ptr %attributes)
  br label %return
return:
  ret void
}

; The frame pointer is what finds this function's own values while the stack pointer is elsewhere.
define internal i32 @call_on_stack(ptr %top, ptr %kernel, ptr %slots, ptr %context)
    nounwind noinline "frame-pointer"="all" {
  %own = call ptr @llvm.stacksave.p0()
  call void @llvm.stackrestore.p0(ptr %top)
  %status = call i32 %kernel(ptr %slots, ptr %context)
  call void @llvm.stackrestore.p0(ptr %own)
  ret i32 %status
}

define internal i32 @call_with_room(ptr %kernel, ptr %slots, ptr %context) nounwind {
entry:
  %flag = load i8, ptr @has_stack_key
  %keyed = icmp ne i8 %flag, 0
  br i1 %keyed, label %find, label %move
find:
  %key = load i32, ptr @stack_key
  %stack = call ptr @pthread_getspecific(i32 %key)
  %measured = icmp ne ptr %stack, null
  br i1 %measured, label %compare, label %measure
measure:
  call void @measure_stack(i32 %key)
  br label %move
compare:
  %size.at = getelementptr %Stack, ptr %stack, i64 0, i32 1
  %lowest = load i64, ptr %stack
  %size = load i64, ptr %size.at
  %here = ptrtoint ptr %context to i64
  %left = sub i64 %here, %lowest
  %inside = icmp ult i64 %left, %size
  %enough = icmp uge i64 %left, 2097152
  %roomy = and i1 %inside, %enough
  br i1 %roomy, label %stay, label %move
stay:
  %result = tail call i32 %kernel(ptr %slots, ptr %context)
  ret i32 %result
move:
  %block = call ptr @tilewright_allocate(i64 8388544)
  %granted = icmp ne ptr %block, null
  br i1 %granted, label %call, label %refused
call:
  %top = getelementptr i8, ptr %block, i64 8388544
  %status = call i32 @call_on_stack(ptr %top, ptr %kernel, ptr %slots, ptr %context)
  call void @tilewright_release(ptr %block)
  ret i32 %status
refused:
  %bytes.at = getelementptr $context, ptr %context, i64 0, i32 5, i32 0
  store i64 8388544, ptr %bytes.at
  ret i32 $out_of_memory
}
