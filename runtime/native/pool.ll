; The thread pool.
;
; A loop is cut into one contiguous share per thread, so that repeated calls find their data in
; the same core's cache. A thread claims shrinking chunks of its own share, then of the others'.
; The loop ends when its iterations are done, not when every worker has reported, so a worker that
; is asleep or descheduled delays nobody.
;
; One loop owns the pool at a time. A nested or concurrent loop runs on the thread that met it.

; The fields up to the context share a cache line, so a dispatch costs a worker one miss.
%Share = type {
  i64,        ; 0 iterations not yet claimed
  i64,        ; 1 epoch: changes with each loop
  i64,        ; 2 end of the share
  i64,        ; 3 smallest chunk
  i64,        ; 4 threads that take part in the loop
  ptr,        ; 5 task
  ptr,        ; 6 closure
  ptr,        ; 7 context
  [8 x i64],
  i64,        ; 9 whether the worker is asleep
  [15 x i64],
  [8 x i64],  ; 11 pthread_mutex_t
  [8 x i64]   ; 12 pthread_cond_t
}

@shares = internal global [$maximum_threads x %Share] zeroinitializer, align 128
@owned = internal global i64 0, align 128
@epoch = internal global i64 0
@workers = internal global i64 0
@unfinished = internal global i64 0, align 128
@failure = internal global i32 0, align 128

declare i32 @clock_gettime(i32, ptr)
declare i32 @sched_yield()
declare i32 @usleep(i32)
declare i32 @pthread_attr_init(ptr)
declare i32 @pthread_attr_destroy(ptr)
declare i32 @pthread_attr_setstacksize(ptr, i64)
declare i32 @pthread_create(ptr, ptr, ptr, ptr)
declare i32 @pthread_detach(i64)
declare i32 @pthread_mutex_init(ptr, ptr)
declare i32 @pthread_mutex_lock(ptr)
declare i32 @pthread_mutex_unlock(ptr)
declare i32 @pthread_cond_init(ptr, ptr)
declare i32 @pthread_cond_wait(ptr, ptr)
declare i32 @pthread_cond_signal(ptr)

define internal i64 @nanoseconds() nounwind {
  %time = alloca [2 x i64]
  call i32 @clock_gettime(i32 $monotonic_clock, ptr %time)
  %seconds = load i64, ptr %time
  %fraction.at = getelementptr i64, ptr %time, i64 1
  %fraction = load i64, ptr %fraction.at
  %whole = mul i64 %seconds, 1000000000
  %total = add i64 %whole, %fraction
  ret i64 %total
}

; Spin until (*word == value) is `equal`, for at most half a millisecond. Returns whether it is.
; Yielding now and then lets the awaited thread run when it shares this one's core.
define internal i1 @spin(ptr %word, i64 %value, i1 %equal) nounwind {
entry:
  br label %poll
poll:
  %polls = phi i64 [0, %entry], [%polls.next, %relax], [0, %yield]
  %deadline = phi i64 [0, %entry], [%deadline, %relax], [%deadline.set, %yield]
  %seen = load atomic i64, ptr %word acquire, align 8
  %same = icmp eq i64 %seen, %value
  %met = icmp eq i1 %same, %equal
  br i1 %met, label %done, label %relax
relax:
  $spin_hint
  %polls.next = add i64 %polls, 1
  %more = icmp ult i64 %polls.next, 128
  br i1 %more, label %poll, label %yield
yield:
  call i32 @sched_yield()
  %now = call i64 @nanoseconds()
  %first = icmp eq i64 %deadline, 0
  %later = add i64 %now, 500000
  %deadline.set = select i1 %first, i64 %later, i64 %deadline
  %patient = icmp slt i64 %now, %deadline.set
  br i1 %patient, label %poll, label %done
done:
  ret i1 %met
}

; Run chunks of one share until none is left. The loop's fields are read only after a claim,
; which keeps the loop from ending; so a thread that is late by whole loops does no harm.
define internal void @drain(ptr %share) nounwind {
entry:
  %end.at = getelementptr %Share, ptr %share, i64 0, i32 2
  %grain.at = getelementptr %Share, ptr %share, i64 0, i32 3
  %task.at = getelementptr %Share, ptr %share, i64 0, i32 5
  %closure.at = getelementptr %Share, ptr %share, i64 0, i32 6
  %context.at = getelementptr %Share, ptr %share, i64 0, i32 7
  br label %look
look:
  %done = phi i64 [0, %entry], [%done, %claim], [%done.next, %claimed], [%done.next, %run],
                  [%done.next, %fail]
  %left = load atomic i64, ptr %share acquire, align 8
  %any = icmp sgt i64 %left, 0
  br i1 %any, label %claim, label %drained
claim:
  %grain = load atomic i64, ptr %grain.at monotonic, align 8
  %third = udiv i64 %left, 3
  %wanted = call i64 @llvm.smax.i64(i64 %third, i64 %grain)
  %size = call i64 @llvm.smin.i64(i64 %wanted, i64 %left)
  %rest = sub i64 %left, %size
  %exchange = cmpxchg ptr %share, i64 %left, i64 %rest acquire monotonic
  %won = extractvalue { i64, i1 } %exchange, 1
  br i1 %won, label %claimed, label %look
claimed:
  %done.next = add i64 %done, %size
  %failure = load atomic i32, ptr @failure monotonic, align 4
  %healthy = icmp eq i32 %failure, 0
  br i1 %healthy, label %run, label %look
run:
  %end = load i64, ptr %end.at
  %task = load ptr, ptr %task.at
  %closure = load ptr, ptr %closure.at
  %context = load ptr, ptr %context.at
  %from = sub i64 %end, %left
  %to = sub i64 %end, %rest
  %status = call i32 %task(ptr %context, ptr %closure, i64 %from, i64 %to)
  %fine = icmp eq i32 %status, 0
  br i1 %fine, label %look, label %fail
fail:
  store atomic i32 %status, ptr @failure monotonic, align 4
  br label %look
drained:
  %idle = icmp eq i64 %done, 0
  br i1 %idle, label %return, label %report
report:
  atomicrmw sub ptr @unfinished, i64 %done release
  br label %return
return:
  ret void
}

define internal void @wake(i64 %index, i64 %threads) nounwind {
entry:
  %takes.part = icmp slt i64 %index, %threads
  br i1 %takes.part, label %check, label %return
check:
  %asleep.at = getelementptr %Share, ptr @shares, i64 %index, i32 9
  %asleep = load atomic i64, ptr %asleep.at seq_cst, align 8
  %awake = icmp eq i64 %asleep, 0
  br i1 %awake, label %return, label %signal
signal:
  %mutex = getelementptr %Share, ptr @shares, i64 %index, i32 11
  %condition = getelementptr %Share, ptr @shares, i64 %index, i32 12
  call i32 @pthread_mutex_lock(ptr %mutex)
  store atomic i64 0, ptr %asleep.at seq_cst, align 8
  call i32 @pthread_mutex_unlock(ptr %mutex)
  call i32 @pthread_cond_signal(ptr %condition)
  br label %return
return:
  ret void
}

; One thread's part in a loop. Sleepers wake each other along a binary tree, so that no thread
; makes more than two system calls before it starts to work.
define internal void @take_part(i64 %index, i64 %threads) nounwind {
entry:
  fence seq_cst
  %twice = shl i64 %index, 1
  %left.child = add i64 %twice, 1
  %right.child = add i64 %twice, 2
  call void @wake(i64 %left.child, i64 %threads)
  call void @wake(i64 %right.child, i64 %threads)
  br label %visit
visit:
  %victim = phi i64 [%index, %entry], [%victim.next, %visit]
  %share = getelementptr %Share, ptr @shares, i64 %victim
  call void @drain(ptr %share)
  %after = add i64 %victim, 1
  %wraps = icmp sge i64 %after, %threads
  %victim.next = select i1 %wraps, i64 0, i64 %after
  %round = icmp eq i64 %victim.next, %index
  br i1 %round, label %return, label %visit
return:
  ret void
}

define internal ptr @work(ptr %argument) nounwind {
entry:
  %index = ptrtoint ptr %argument to i64
  %epoch.at = getelementptr %Share, ptr @shares, i64 %index, i32 1
  %threads.at = getelementptr %Share, ptr @shares, i64 %index, i32 4
  %asleep.at = getelementptr %Share, ptr @shares, i64 %index, i32 9
  %mutex = getelementptr %Share, ptr @shares, i64 %index, i32 11
  %condition = getelementptr %Share, ptr @shares, i64 %index, i32 12
  br label %await
await:
  %seen = phi i64 [0, %entry], [%epoch, %serve], [%seen, %rise]
  %called = call i1 @spin(ptr %epoch.at, i64 %seen, i1 false)
  br i1 %called, label %serve, label %retire
serve:
  %epoch = load atomic i64, ptr %epoch.at acquire, align 8
  %threads = load atomic i64, ptr %threads.at monotonic, align 8
  call void @take_part(i64 %index, i64 %threads)
  br label %await
retire:
  call i32 @pthread_mutex_lock(ptr %mutex)
  store atomic i64 1, ptr %asleep.at seq_cst, align 8
  %latest = load atomic i64, ptr %epoch.at seq_cst, align 8
  %quiet = icmp eq i64 %latest, %seen
  br i1 %quiet, label %sleep, label %rise
sleep:
  call i32 @pthread_cond_wait(ptr %condition, ptr %mutex)
  br label %rise
rise:
  store atomic i64 0, ptr %asleep.at seq_cst, align 8
  call i32 @pthread_mutex_unlock(ptr %mutex)
  br label %await
}

; Start workers until `threads` can take part, and return how many can. If the system refuses a
; thread, the loop makes do with fewer.
define internal i64 @hire(i64 %threads) nounwind {
entry:
  %attributes = alloca [16 x i64], align 16
  %handle = alloca i64
  br label %count
count:
  %workers = load i64, ptr @workers
  %index = add i64 %workers, 1
  %enough = icmp sge i64 %index, %threads
  br i1 %enough, label %complete, label %start
start:
  %epoch.at = getelementptr %Share, ptr @shares, i64 %index, i32 1
  %asleep.at = getelementptr %Share, ptr @shares, i64 %index, i32 9
  %mutex = getelementptr %Share, ptr @shares, i64 %index, i32 11
  %condition = getelementptr %Share, ptr @shares, i64 %index, i32 12
  store i64 0, ptr %epoch.at
  store i64 0, ptr %asleep.at
  call i32 @pthread_mutex_init(ptr %mutex, ptr null)
  call i32 @pthread_cond_init(ptr %condition, ptr null)
  call i32 @pthread_attr_init(ptr %attributes)
  call i32 @pthread_attr_setstacksize(ptr %attributes, i64 8388608)
  %argument = inttoptr i64 %index to ptr
  %error = call i32 @pthread_create(ptr %handle, ptr %attributes, ptr @work, ptr %argument)
  call i32 @pthread_attr_destroy(ptr %attributes)
  %started = icmp eq i32 %error, 0
  br i1 %started, label %record, label %refused
record:
  %thread = load i64, ptr %handle
  call i32 @pthread_detach(i64 %thread)
  store i64 %index, ptr @workers
  br label %count
refused:
  ret i64 %index
complete:
  ret i64 %threads
}

define i32 @tilewright_parallel_for(ptr %context, ptr %task, ptr %closure, i64 %count) nounwind {
entry:
  %empty = icmp sle i64 %count, 0
  br i1 %empty, label %poll, label %size
poll:
  %answer = tail call i32 @poll(ptr %context)
  ret i32 %answer
size:
  %allowed = load atomic i64, ptr @thread_count monotonic, align 8
  %wanted = call i64 @llvm.smin.i64(i64 %allowed, i64 %count)
  %several = icmp sgt i64 %wanted, 1
  br i1 %several, label %peek, label %alone
peek:
  ; Nested loops only read the flag, so they do not fight over its cache line.
  %owned = load atomic i64, ptr @owned monotonic, align 8
  %free = icmp eq i64 %owned, 0
  br i1 %free, label %acquire, label %alone
acquire:
  %exchange = cmpxchg ptr @owned, i64 0, i64 1 acquire monotonic
  %won = extractvalue { i64, i1 } %exchange, 1
  br i1 %won, label %prepare, label %alone
alone:
  %result = tail call i32 %task(ptr %context, ptr %closure, i64 0, i64 %count)
  ret i32 %result
prepare:
  %threads = call i64 @hire(i64 %wanted)
  %previous = load i64, ptr @epoch
  %epoch = add i64 %previous, 1
  store i64 %epoch, ptr @epoch
  store atomic i64 %count, ptr @unfinished monotonic, align 8
  %each = udiv i64 %count, %threads
  %extra = urem i64 %count, %threads
  %eighth = lshr i64 %each, 3
  %grain = add i64 %eighth, 1
  br label %publish
publish:
  ; Last share first: a worker that sees its own share wakes others, whose shares must be ready.
  %above = phi i64 [%threads, %prepare], [%index, %publish]
  %end = phi i64 [%count, %prepare], [%begin, %publish]
  %index = sub i64 %above, 1
  %longer = icmp slt i64 %index, %extra
  %one = zext i1 %longer to i64
  %length = add i64 %each, %one
  %begin = sub i64 %end, %length
  %share = getelementptr %Share, ptr @shares, i64 %index
  %epoch.at = getelementptr %Share, ptr %share, i64 0, i32 1
  %end.at = getelementptr %Share, ptr %share, i64 0, i32 2
  %grain.at = getelementptr %Share, ptr %share, i64 0, i32 3
  %threads.at = getelementptr %Share, ptr %share, i64 0, i32 4
  %task.at = getelementptr %Share, ptr %share, i64 0, i32 5
  %closure.at = getelementptr %Share, ptr %share, i64 0, i32 6
  %context.at = getelementptr %Share, ptr %share, i64 0, i32 7
  store i64 %end, ptr %end.at
  store atomic i64 %grain, ptr %grain.at monotonic, align 8
  store atomic i64 %threads, ptr %threads.at monotonic, align 8
  store ptr %task, ptr %task.at
  store ptr %closure, ptr %closure.at
  store ptr %context, ptr %context.at
  store atomic i64 %length, ptr %share release, align 8
  store atomic i64 %epoch, ptr %epoch.at release, align 8
  %more = icmp sgt i64 %index, 0
  br i1 %more, label %publish, label %work
work:
  call void @take_part(i64 0, i64 %threads)
  %soon = call i1 @spin(ptr @unfinished, i64 0, i1 true)
  br i1 %soon, label %joined, label %nap
nap:
  call i32 @usleep(i32 20)
  call i32 @poll(ptr %context)  ; the workers learn the answer when they poll
  %unfinished = load atomic i64, ptr @unfinished acquire, align 8
  %finished = icmp eq i64 %unfinished, 0
  br i1 %finished, label %joined, label %nap
joined:
  %failure = load atomic i32, ptr @failure monotonic, align 4
  %fine = icmp eq i32 %failure, 0
  br i1 %fine, label %leave, label %clear
clear:
  store atomic i32 0, ptr @failure monotonic, align 4
  br label %leave
leave:
  store atomic i64 0, ptr @owned release, align 8
  ret i32 %failure
}

; The child of a fork has no workers, and perhaps half of another thread's loop.
define void @tilewright_forget_workers() nounwind {
  %workers = load i64, ptr @workers
  %threads = add i64 %workers, 1
  %end = getelementptr %Share, ptr null, i64 %threads
  %bytes = ptrtoint ptr %end to i64
  call void @llvm.memset.p0.i64(ptr @shares, i8 0, i64 %bytes, i1 false)
  store i64 0, ptr @workers
  store i32 0, ptr @failure
  store i64 0, ptr @owned
  ret void
}
