; The argument gate: one CPython METH_FASTCALL function that serves every kernel.
;
; Its `self` is the tuple (plan, fallback, report, ...) that gate.py builds, where the plan's
; layout is given. Arguments that a kernel can take as they are fill its slots, and it runs without
; the GIL. All others go to `fallback`, which converts them or explains what is wrong.

; The leading fields of NumPy 2's public structures.
%Array = type {
  i64, ptr,
  ptr,  ; 2 data
  i32,  ; 3 rank
  ptr,  ; 4 shape
  ptr,  ; 5 strides
  ptr,
  ptr,  ; 7 dtype
  i32   ; 8 flags
}
%Descriptor = type {
  i64, ptr, ptr, i8, i8,
  i8,   ; 5 byte order
  i8,
  i32   ; 7 type number
}
; Any object: its type and, in an NDArray, the NumPy array inside.
%Object = type { i64, ptr, ptr }
%Plan = type { ptr, ptr, i64, i64, i64, i64, i64, [0 x i64] }
%Span = type { i64, i64 }

@thread_count = external global i64
@numpy_array_type = external global i8
@own_array_type = external global i8
@PyLong_Type = external global i8
@PyFloat_Type = external global i8
@_Py_NoneStruct = external global i8

@gate_name = internal constant [7 x i8] c"kernel\00"
@report_format = internal constant [6 x i8] c"iLLLL\00"
@tilewright_gate_definition = global { ptr, ptr, i32, ptr }
  { ptr @gate_name, ptr @gate, i32 128, ptr null }

declare ptr @PyTuple_GetItem(ptr, i64)
declare i64 @PyLong_AsLongLongAndOverflow(ptr, ptr)
declare double @PyFloat_AsDouble(ptr)
declare ptr @PyEval_SaveThread()
declare void @PyEval_RestoreThread(ptr)
declare ptr @PyObject_Vectorcall(ptr, ptr, i64, ptr)
declare ptr @PyObject_CallFunction(ptr, ptr, ...)
declare void @Py_IncRef(ptr)
declare i32 @memcmp(ptr, ptr, i64)

; Check one array against its rule, and fill its slots and its span of addresses.
; Returns the next free slot, or null if the array will not do.
define internal ptr @take_array(ptr %object, ptr %rule, ptr %slot, ptr %span) nounwind {
entry:
  %type.at = getelementptr %Object, ptr %object, i64 0, i32 1
  %type = load ptr, ptr %type.at
  %plain = icmp eq ptr %type, @numpy_array_type
  br i1 %plain, label %inspect, label %other
other:
  %own = icmp eq ptr %type, @own_array_type
  br i1 %own, label %unwrap, label %refuse
unwrap:
  %inner.at = getelementptr %Object, ptr %object, i64 0, i32 2
  %inner = load ptr, ptr %inner.at
  %unset = icmp eq ptr %inner, null
  br i1 %unset, label %refuse, label %again
again:
  %inner.type.at = getelementptr %Object, ptr %inner, i64 0, i32 1
  %inner.type = load ptr, ptr %inner.type.at
  %inner.plain = icmp eq ptr %inner.type, @numpy_array_type
  br i1 %inner.plain, label %inspect, label %refuse
inspect:
  %array = phi ptr [%object, %entry], [%inner, %again]
  %rule.number.at = getelementptr i64, ptr %rule, i64 2
  %rule.alias.at = getelementptr i64, ptr %rule, i64 3
  %rule.flags.at = getelementptr i64, ptr %rule, i64 4
  %rule.itemsize.at = getelementptr i64, ptr %rule, i64 5
  %rule.rank.at = getelementptr i64, ptr %rule, i64 6
  %rule.shape = getelementptr i64, ptr %rule, i64 7
  %rule.number = load i64, ptr %rule.number.at
  %rule.alias = load i64, ptr %rule.alias.at
  %rule.flags = load i64, ptr %rule.flags.at
  %itemsize = load i64, ptr %rule.itemsize.at
  %rule.rank = load i64, ptr %rule.rank.at
  %data.at = getelementptr %Array, ptr %array, i64 0, i32 2
  %rank.at = getelementptr %Array, ptr %array, i64 0, i32 3
  %shape.at = getelementptr %Array, ptr %array, i64 0, i32 4
  %dtype.at = getelementptr %Array, ptr %array, i64 0, i32 7
  %flags.at = getelementptr %Array, ptr %array, i64 0, i32 8
  %data = load i64, ptr %data.at
  %rank.narrow = load i32, ptr %rank.at
  %rank = sext i32 %rank.narrow to i64
  %shape = load ptr, ptr %shape.at
  %dtype = load ptr, ptr %dtype.at
  %flags.narrow = load i32, ptr %flags.at
  %flags = zext i32 %flags.narrow to i64
  %order.at = getelementptr %Descriptor, ptr %dtype, i64 0, i32 5
  %number.at = getelementptr %Descriptor, ptr %dtype, i64 0, i32 7
  %order = load i8, ptr %order.at
  %number.narrow = load i32, ptr %number.at
  %number = sext i32 %number.narrow to i64
  %is.number = icmp eq i64 %number, %rule.number
  %is.alias = icmp eq i64 %number, %rule.alias
  %right.type = or i1 %is.number, %is.alias
  %right.order = icmp ne i8 %order, 62  ; '>'
  %present = and i64 %flags, %rule.flags
  %right.flags = icmp eq i64 %present, %rule.flags
  %right.rank = icmp eq i64 %rank, %rule.rank
  %right.dtype = and i1 %right.type, %right.order
  %right.layout = and i1 %right.flags, %right.rank
  %right = and i1 %right.dtype, %right.layout
  store i64 %data, ptr %slot
  %first.free = getelementptr i64, ptr %slot, i64 1
  br i1 %right, label %axes, label %refuse
axes:
  %axis = phi i64 [0, %inspect], [%axis.next, %static], [%axis.next, %dynamic]
  %bytes = phi i64 [%itemsize, %inspect], [%bytes.next, %static], [%bytes.next, %dynamic]
  %free = phi ptr [%first.free, %inspect], [%free, %static], [%free.next, %dynamic]
  %more = icmp slt i64 %axis, %rank
  br i1 %more, label %measure, label %accept
measure:
  %extent.at = getelementptr i64, ptr %shape, i64 %axis
  %extent = load i64, ptr %extent.at
  %expected.at = getelementptr i64, ptr %rule.shape, i64 %axis
  %expected = load i64, ptr %expected.at
  %axis.next = add i64 %axis, 1
  %bytes.next = mul i64 %bytes, %extent
  %any = icmp slt i64 %expected, 0
  br i1 %any, label %dynamic, label %static
static:
  %right.extent = icmp eq i64 %extent, %expected
  br i1 %right.extent, label %axes, label %refuse
dynamic:
  store i64 %extent, ptr %free
  %free.next = getelementptr i64, ptr %free, i64 1
  br label %axes
accept:
  ; An empty array overlaps nothing, wherever it points.
  %empty = icmp eq i64 %bytes, 0
  %begin = select i1 %empty, i64 0, i64 %data
  %end = add i64 %begin, %bytes
  %end.at = getelementptr %Span, ptr %span, i64 0, i32 1
  store i64 %begin, ptr %span
  store i64 %end, ptr %end.at
  ret ptr %free
refuse:
  ret ptr null
}

; The same for an array with a pattern of strides. Its address is that of its lowest element.
define internal ptr @take_strided(ptr %object, ptr %rule, ptr %slot, ptr %span) nounwind {
entry:
  %free = call ptr @take_array(ptr %object, ptr %rule, ptr %slot, ptr %span)
  %refused = icmp eq ptr %free, null
  br i1 %refused, label %refuse, label %inspect
inspect:
  %type.at = getelementptr %Object, ptr %object, i64 0, i32 1
  %inner.at = getelementptr %Object, ptr %object, i64 0, i32 2
  %type = load ptr, ptr %type.at
  %inner = load ptr, ptr %inner.at
  %plain = icmp eq ptr %type, @numpy_array_type
  %array = select i1 %plain, ptr %object, ptr %inner
  %shape.at = getelementptr %Array, ptr %array, i64 0, i32 4
  %strides.at = getelementptr %Array, ptr %array, i64 0, i32 5
  %flags.at = getelementptr i64, ptr %rule, i64 4
  %itemsize.at = getelementptr i64, ptr %rule, i64 5
  %rank.at = getelementptr i64, ptr %rule, i64 6
  %extents = getelementptr i64, ptr %rule, i64 7
  %shape = load ptr, ptr %shape.at
  %strides = load ptr, ptr %strides.at
  %flags = load i64, ptr %flags.at
  %itemsize = load i64, ptr %itemsize.at
  %rank = load i64, ptr %rank.at
  %data = load i64, ptr %slot
  %dimensions = getelementptr i64, ptr %extents, i64 %rank
  %writable = and i64 %flags, 1024
  %input = icmp eq i64 %writable, 0
  br label %next
next:
  %index = phi i64 [0, %inspect], [%index.next, %advance]
  %begin = phi i64 [%data, %inspect], [%begin.next, %advance]
  %reach = phi i64 [%itemsize, %inspect], [%reach.next, %advance]
  %more = icmp slt i64 %index, %rank
  br i1 %more, label %measure, label %accept
measure:
  %axis.at = getelementptr [4 x i64], ptr %dimensions, i64 %index, i64 0
  %expected.at = getelementptr [4 x i64], ptr %dimensions, i64 %index, i64 1
  %sign.at = getelementptr [4 x i64], ptr %dimensions, i64 %index, i64 2
  %distance.at = getelementptr [4 x i64], ptr %dimensions, i64 %index, i64 3
  %axis = load i64, ptr %axis.at
  %expected = load i64, ptr %expected.at
  %sign = load i64, ptr %sign.at
  %extent.at = getelementptr i64, ptr %shape, i64 %axis
  %stride.at = getelementptr i64, ptr %strides, i64 %axis
  %extent = load i64, ptr %extent.at
  %stride = load i64, ptr %stride.at
  ; The stride of a dimension of one element means nothing.
  %single = icmp eq i64 %extent, 1
  %several = icmp sgt i64 %extent, 1
  %forward = mul i64 %stride, %sign
  %bytes = select i1 %single, i64 0, i64 %forward
  %step = sdiv i64 %bytes, %itemsize
  %rest = srem i64 %bytes, %itemsize
  %whole = icmp eq i64 %rest, 0
  %any = icmp slt i64 %expected, 0
  %long = icmp sgt i64 %step, $longest_shuffled_step
  %equal = icmp eq i64 %step, %expected
  %right.step = select i1 %any, i1 %long, i1 %equal
  ; An output's elements are distinct if each stride clears all those before it.
  %clear = icmp sge i64 %bytes, %reach
  %distinct = or i1 %input, %clear
  %right.stride = and i1 %whole, %right.step
  %usable = and i1 %right.stride, %distinct
  %moving = and i1 %several, %usable
  %right = or i1 %single, %moving
  br i1 %right, label %choose, label %refuse
choose:
  br i1 %any, label %pass, label %advance
pass:
  %distance = load i64, ptr %distance.at
  %step.at = getelementptr i64, ptr %slot, i64 %distance
  store i64 %step, ptr %step.at
  br label %advance
advance:
  %last = sub i64 %extent, 1
  %length = mul i64 %bytes, %last
  %backward = icmp slt i64 %sign, 0
  %below = select i1 %backward, i64 %length, i64 0
  %begin.next = sub i64 %begin, %below
  %reach.next = add i64 %reach, %length
  %index.next = add i64 %index, 1
  br label %next
accept:
  %end = add i64 %begin, %reach
  %end.at = getelementptr %Span, ptr %span, i64 0, i32 1
  store i64 %begin, ptr %slot
  store i64 %begin, ptr %span
  store i64 %end, ptr %end.at
  ret ptr %free
refuse:
  ret ptr null
}

define internal ptr @take_integer(ptr %object, ptr %rule, ptr %slot, ptr %span) nounwind {
entry:
  %overflow.at = alloca i32
  %type.at = getelementptr %Object, ptr %object, i64 0, i32 1
  %type = load ptr, ptr %type.at
  %integer = icmp eq ptr %type, @PyLong_Type
  br i1 %integer, label %read, label %refuse
read:
  %value = call i64 @PyLong_AsLongLongAndOverflow(ptr %object, ptr %overflow.at)
  %overflow = load i32, ptr %overflow.at
  %least.at = getelementptr i64, ptr %rule, i64 2
  %greatest.at = getelementptr i64, ptr %rule, i64 3
  %least = load i64, ptr %least.at
  %greatest = load i64, ptr %greatest.at
  %exact = icmp eq i32 %overflow, 0
  %above = icmp sge i64 %value, %least
  %below = icmp sle i64 %value, %greatest
  %within = and i1 %above, %below
  %right = and i1 %exact, %within
  br i1 %right, label %accept, label %refuse
accept:
  store i64 %value, ptr %slot
  %free = getelementptr i64, ptr %slot, i64 1
  ret ptr %free
refuse:
  ret ptr null
}

define internal ptr @take_float(ptr %object, ptr %rule, ptr %slot, ptr %span) nounwind {
entry:
  %type.at = getelementptr %Object, ptr %object, i64 0, i32 1
  %type = load ptr, ptr %type.at
  %float = icmp eq ptr %type, @PyFloat_Type
  br i1 %float, label %accept, label %refuse
accept:
  %value = call double @PyFloat_AsDouble(ptr %object)
  store double %value, ptr %slot
  %free = getelementptr i64, ptr %slot, i64 1
  ret ptr %free
refuse:
  ret ptr null
}

@takers = internal constant [4 x ptr]
  [ptr @take_array, ptr @take_integer, ptr @take_float, ptr @take_strided]

; Whether each of `count` pairs of arrays is disjoint, or is one array where that is allowed.
define internal i1 @separate(ptr %pairs, i64 %count, ptr %spans, ptr %slots) nounwind {
entry:
  br label %next
next:
  %index = phi i64 [0, %entry], [%index.next, %compare], [%index.next, %one], [%index.next, %steps]
  %done = icmp sge i64 %index, %count
  br i1 %done, label %return, label %compare
compare:
  %a.at = getelementptr [6 x i64], ptr %pairs, i64 %index, i64 0
  %b.at = getelementptr [6 x i64], ptr %pairs, i64 %index, i64 1
  %a = load i64, ptr %a.at
  %b = load i64, ptr %b.at
  %a.begin.at = getelementptr %Span, ptr %spans, i64 %a, i32 0
  %a.end.at = getelementptr %Span, ptr %spans, i64 %a, i32 1
  %b.begin.at = getelementptr %Span, ptr %spans, i64 %b, i32 0
  %b.end.at = getelementptr %Span, ptr %spans, i64 %b, i32 1
  %a.begin = load i64, ptr %a.begin.at
  %a.end = load i64, ptr %a.end.at
  %b.begin = load i64, ptr %b.begin.at
  %b.end = load i64, ptr %b.end.at
  %before = icmp ule i64 %a.end, %b.begin
  %after = icmp ule i64 %b.end, %a.begin
  %disjoint = or i1 %before, %after
  %index.next = add i64 %index, 1
  br i1 %disjoint, label %next, label %overlap
overlap:
  %in.place.at = getelementptr [6 x i64], ptr %pairs, i64 %index, i64 2
  %in.place = load i64, ptr %in.place.at
  %same.begin = icmp eq i64 %a.begin, %b.begin
  %same.end = icmp eq i64 %a.end, %b.end
  %same = and i1 %same.begin, %same.end
  %allowed = icmp ne i64 %in.place, 0
  %shared = and i1 %same, %allowed
  br i1 %shared, label %one, label %return
one:
  %words.at = getelementptr [6 x i64], ptr %pairs, i64 %index, i64 5
  %words = load i64, ptr %words.at
  %constant = icmp eq i64 %words, 0
  br i1 %constant, label %next, label %steps
steps:
  %a.slot.at = getelementptr [6 x i64], ptr %pairs, i64 %index, i64 3
  %b.slot.at = getelementptr [6 x i64], ptr %pairs, i64 %index, i64 4
  %a.slot = load i64, ptr %a.slot.at
  %b.slot = load i64, ptr %b.slot.at
  %a.steps = getelementptr i64, ptr %slots, i64 %a.slot
  %b.steps = getelementptr i64, ptr %slots, i64 %b.slot
  %bytes = shl i64 %words, 3
  %difference = call i32 @memcmp(ptr %a.steps, ptr %b.steps, i64 %bytes)
  %agree = icmp eq i32 %difference, 0
  br i1 %agree, label %next, label %return
return:
  ret i1 %done
}

; Call the kernel as often as the plan asks, between two clock readings. The slots follow the plan's
; address.
define internal i32 @repeat(ptr %slots, ptr %context) nounwind {
entry:
  %plan.at = getelementptr ptr, ptr %slots, i64 -1
  %plan = load ptr, ptr %plan.at
  %kernel = load ptr, ptr %plan
  %repeats.at = getelementptr %Plan, ptr %plan, i64 0, i32 2
  %repeats = load i64, ptr %repeats.at
  %started = call i64 @nanoseconds()
  br label %repeat
repeat:
  %left = phi i64 [%repeats, %entry], [%left.next, %count], [%left.next, %poll]
  %status = call i32 %kernel(ptr %slots, ptr %context)
  %left.next = sub i64 %left, 1
  %fine = icmp eq i32 %status, 0
  %more = icmp sgt i64 %left.next, 0
  %continue = and i1 %fine, %more
  br i1 %continue, label %count, label %stop
count:
  %phase = and i64 %left.next, 127
  %due = icmp eq i64 %phase, 0
  br i1 %due, label %poll, label %repeat
poll:
  %answer = call i32 @poll(ptr %context)
  %undisturbed = icmp eq i32 %answer, 0
  br i1 %undisturbed, label %repeat, label %interrupted
interrupted:
  ret i32 $interrupted
stop:
  %stopped = call i64 @nanoseconds()
  %elapsed = sub i64 %stopped, %started
  %elapsed.at = getelementptr %Plan, ptr %plan, i64 0, i32 3
  store i64 %elapsed, ptr %elapsed.at
  ret i32 %status
}

define internal ptr @gate(ptr %self, ptr %arguments, i64 %count) nounwind {
entry:
  %context = alloca %Call
  %plan.array = call ptr @PyTuple_GetItem(ptr %self, i64 0)
  %plan.at = getelementptr %Array, ptr %plan.array, i64 0, i32 2
  %plan = load ptr, ptr %plan.at
  %parameters.at = getelementptr %Plan, ptr %plan, i64 0, i32 4
  %parameters = load i64, ptr %parameters.at
  %right.count = icmp eq i64 %count, %parameters
  br i1 %right.count, label %reserve, label %decline
reserve:
  %slot.count.at = getelementptr %Plan, ptr %plan, i64 0, i32 5
  %slot.count = load i64, ptr %slot.count.at
  %words = add i64 %slot.count, 1
  %plan.and.slots = alloca i64, i64 %words
  store ptr %plan, ptr %plan.and.slots
  %slots = getelementptr i64, ptr %plan.and.slots, i64 1
  %spans = alloca %Span, i64 %count
  %rules = getelementptr %Plan, ptr %plan, i64 0, i32 7
  br label %next
next:
  %index = phi i64 [0, %reserve], [%index.next, %take]
  %rule = phi ptr [%rules, %reserve], [%rule.next, %take]
  %slot = phi ptr [%slots, %reserve], [%slot.next, %take]
  %more = icmp slt i64 %index, %count
  br i1 %more, label %take, label %overlap
take:
  %argument.at = getelementptr ptr, ptr %arguments, i64 %index
  %argument = load ptr, ptr %argument.at
  %span = getelementptr %Span, ptr %spans, i64 %index
  %length = load i64, ptr %rule
  %kind.at = getelementptr i64, ptr %rule, i64 1
  %kind = load i64, ptr %kind.at
  %taker.at = getelementptr ptr, ptr @takers, i64 %kind
  %taker = load ptr, ptr %taker.at
  %slot.next = call ptr %taker(ptr %argument, ptr %rule, ptr %slot, ptr %span)
  %rule.next = getelementptr i64, ptr %rule, i64 %length
  %index.next = add i64 %index, 1
  %refused = icmp eq ptr %slot.next, null
  br i1 %refused, label %decline, label %next
overlap:
  %pair.count.at = getelementptr %Plan, ptr %plan, i64 0, i32 6
  %pair.count = load i64, ptr %pair.count.at
  %separate = call i1 @separate(ptr %rule, i64 %pair.count, ptr %spans, ptr %slots)
  br i1 %separate, label %run, label %decline
run:
  %packed.at = getelementptr %Plan, ptr %plan, i64 0, i32 1
  %packed = load ptr, ptr %packed.at
  store $context
    { ptr @tilewright_parallel_for, ptr @tilewright_allocate, ptr @tilewright_release,
      ptr @call_packed, i64 0, [4 x i64] zeroinitializer }, ptr %context
  %function.at = getelementptr %Call, ptr %context, i64 0, i32 1
  %due.at = getelementptr %Call, ptr %context, i64 0, i32 2
  %exception.at = getelementptr %Call, ptr %context, i64 0, i32 3
  store ptr %packed, ptr %function.at
  store i64 0, ptr %due.at
  store ptr null, ptr %exception.at
  %kernel = load ptr, ptr %plan
  %repeats.at = getelementptr %Plan, ptr %plan, i64 0, i32 2
  %repeats = load i64, ptr %repeats.at
  %timed = icmp sgt i64 %repeats, 0
  %job = select i1 %timed, ptr @repeat, ptr %kernel
  %thread = call ptr @PyEval_SaveThread()
  %status = call i32 @call_with_room(ptr %job, ptr %slots, ptr %context)
  call void @PyEval_RestoreThread(ptr %thread)
  %fine = icmp eq i32 %status, 0
  br i1 %fine, label %succeed, label %fail
succeed:
  call void @Py_IncRef(ptr @_Py_NoneStruct)
  ret ptr @_Py_NoneStruct
fail:
  %kept = call i1 @raise_kept(ptr %context)
  br i1 %kept, label %raise, label %explain
raise:
  ret ptr null
explain:
  %final = load $context, ptr %context
  %first = extractvalue $context %final, 5, 0
  %second = extractvalue $context %final, 5, 1
  %third = extractvalue $context %final, 5, 2
  %fourth = extractvalue $context %final, 5, 3
  %report = call ptr @PyTuple_GetItem(ptr %self, i64 2)
  %raised = call ptr (ptr, ptr, ...) @PyObject_CallFunction(ptr %report, ptr @report_format,
    i32 %status, i64 %first, i64 %second, i64 %third, i64 %fourth)
  ret ptr %raised
decline:
  %fallback = call ptr @PyTuple_GetItem(ptr %self, i64 1)
  %result = call ptr @PyObject_Vectorcall(ptr %fallback, ptr %arguments, i64 %count, ptr null)
  ret ptr %result
}

define void @tilewright_initialize() nounwind {
  call void @create_stack_key()
  ret void
}

define void @tilewright_free_scratch() nounwind {
  call void @free_kept()
  ret void
}
