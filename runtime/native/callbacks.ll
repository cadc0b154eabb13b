; The Python code that runs during a kernel: its packed calls, and signal handlers, so that Ctrl-C
; can stop it.
;
; An exception cannot cross native frames. The first one waits in the call until the kernel has
; left, which each of its threads does when it next polls.

; A kernel's context, and what the gate keeps after it.
%Call = type {
  $context,
  ptr,        ; 1 the Python function that serves packed calls
  i64,        ; 2 when to run the signal handlers next, or 0 before the first poll
  [3 x ptr]   ; 3 the exception, as PyErr_Fetch gives it
}

@main_thread = external global i64
@packed_format = internal constant [3 x i8] c"iL\00"

declare i32 @PyGILState_Ensure()
declare void @PyGILState_Release(i32)
declare i32 @PyErr_CheckSignals()
declare void @PyErr_Clear()
declare void @PyErr_Fetch(ptr, ptr, ptr)
declare void @PyErr_Restore(ptr, ptr, ptr)
declare void @Py_DecRef(ptr)

; Needs the GIL, which also guards the place where the exception waits.
define internal void @keep_exception(ptr %call) nounwind {
entry:
  %type.at = getelementptr %Call, ptr %call, i64 0, i32 3, i32 0
  %value.at = getelementptr %Call, ptr %call, i64 0, i32 3, i32 1
  %traceback.at = getelementptr %Call, ptr %call, i64 0, i32 3, i32 2
  %type = load ptr, ptr %type.at
  %first = icmp eq ptr %type, null
  br i1 %first, label %keep, label %drop
keep:
  call void @PyErr_Fetch(ptr %type.at, ptr %value.at, ptr %traceback.at)
  ret void
drop:
  call void @PyErr_Clear()
  ret void
}

; Raise the exception that waits, and return whether there was one.
define internal i1 @raise_kept(ptr %call) nounwind {
entry:
  %exception.at = getelementptr %Call, ptr %call, i64 0, i32 3
  %exception = load [3 x ptr], ptr %exception.at
  %type = extractvalue [3 x ptr] %exception, 0
  %kept = icmp ne ptr %type, null
  br i1 %kept, label %raise, label %return
raise:
  %value = extractvalue [3 x ptr] %exception, 1
  %traceback = extractvalue [3 x ptr] %exception, 2
  call void @PyErr_Restore(ptr %type, ptr %value, ptr %traceback)
  br label %return
return:
  ret i1 %kept
}

; A ctypes callback would not do: it drops an exception that a signal raises as it is entered.
define internal i32 @call_packed(ptr %call, i32 %site, ptr %slots) nounwind {
entry:
  %function.at = getelementptr %Call, ptr %call, i64 0, i32 1
  %function = load ptr, ptr %function.at
  %state = call i32 @PyGILState_Ensure()
  %result = call ptr (ptr, ptr, ...) @PyObject_CallFunction(ptr %function, ptr @packed_format,
    i32 %site, ptr %slots)
  %raised = icmp eq ptr %result, null
  br i1 %raised, label %fail, label %succeed
succeed:
  call void @Py_DecRef(ptr %result)
  call void @PyGILState_Release(i32 %state)
  ret i32 0
fail:
  call void @keep_exception(ptr %call)
  call void @PyGILState_Release(i32 %state)
  ret i32 $packed_call_failed
}

; Run the signal handlers if it is time to. Returns non-zero if the kernel must stop.
define internal i32 @poll(ptr %call) nounwind {
entry:
  %status.at = getelementptr %Call, ptr %call, i64 0, i32 0, i32 4
  %due.at = getelementptr %Call, ptr %call, i64 0, i32 2
  %status = load atomic i64, ptr %status.at monotonic, align 8
  %failed = icmp ne i64 %status, 0
  br i1 %failed, label %stop, label %identify
identify:
  ; Only the main thread runs handlers, and it never helps with another thread's call.
  %thread = call i64 @pthread_self()
  %main = load i64, ptr @main_thread
  %is.main = icmp eq i64 %thread, %main
  br i1 %is.main, label %time, label %continue
time:
  %now = call i64 @nanoseconds()
  %due = load i64, ptr %due.at
  %first = icmp eq i64 %due, 0
  br i1 %first, label %schedule, label %compare
compare:
  %early = icmp slt i64 %now, %due
  br i1 %early, label %continue, label %handle
handle:
  %state = call i32 @PyGILState_Ensure()
  %result = call i32 @PyErr_CheckSignals()
  %raised = icmp ne i32 %result, 0
  br i1 %raised, label %keep, label %resume
keep:
  call void @keep_exception(ptr %call)
  call void @PyGILState_Release(i32 %state)
  cmpxchg ptr %status.at, i64 0, i64 $interrupted seq_cst seq_cst
  br label %stop
resume:
  call void @PyGILState_Release(i32 %state)
  %resumed = call i64 @nanoseconds()
  br label %schedule
schedule:
  ; Every 50 ms, or less often while another thread makes this one wait for the GIL.
  %from = phi i64 [%now, %time], [%resumed, %resume]
  %waited = sub i64 %from, %now
  %fair = shl i64 %waited, 7
  %least = call i64 @llvm.smax.i64(i64 %fair, i64 50000000)
  %pause = call i64 @llvm.smin.i64(i64 %least, i64 700000000)
  %next = add i64 %from, %pause
  store i64 %next, ptr %due.at
  br label %continue
continue:
  ret i32 0
stop:
  ret i32 1
}
