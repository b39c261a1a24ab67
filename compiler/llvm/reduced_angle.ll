; The y in [-pi/2, pi/2] with sin(y) = sin(x + phase * pi / 2), for a finite x above 2^10.
;
; With x = m * 2^e, the bits of 1/pi before the e-th add only whole turns. So the next 192, times
; m, give x / pi modulo 2 in fixed point.
@inverse_pi = internal constant [21 x i64] [$inverse_pi] ; a word of zeros, then the fraction

define internal double @reduced_angle(double %x, double %phase) noinline nounwind {
  %bits = bitcast double %x to i64
  %fraction = and i64 %bits, 4503599627370495
  %m = or i64 %fraction, 4503599627370496
  %raised = lshr i64 %bits, 52
  %biased = and i64 %raised, 2047
  %position = sub i64 %biased, 1012
  %first = call i64 @llvm.smax.i64(i64 %position, i64 0)
  %word = lshr i64 %first, 6
  %skip = and i64 %first, 63
  %at0 = getelementptr i64, ptr @inverse_pi, i64 %word
  %at1 = getelementptr i64, ptr %at0, i64 1
  %at2 = getelementptr i64, ptr %at0, i64 2
  %at3 = getelementptr i64, ptr %at0, i64 3
  %word0 = load i64, ptr %at0
  %word1 = load i64, ptr %at1
  %word2 = load i64, ptr %at2
  %word3 = load i64, ptr %at3
  %high = call i64 @llvm.fshl.i64(i64 %word0, i64 %word1, i64 %skip)
  %middle = call i64 @llvm.fshl.i64(i64 %word1, i64 %word2, i64 %skip)
  %low = call i64 @llvm.fshl.i64(i64 %word2, i64 %word3, i64 %skip)
  %high.wide = zext i64 %high to i192
  %middle.wide = zext i64 %middle to i192
  %low.wide = zext i64 %low to i192
  %high.placed = shl i192 %high.wide, 128
  %middle.placed = shl i192 %middle.wide, 64
  %upper = or i192 %high.placed, %middle.placed
  %window = or i192 %upper, %low.wide
  %m.wide = zext i64 %m to i192
  %product = mul i192 %window, %m.wide
  %shifted = fcmp one double %phase, 0.0
  %quarter = zext i1 %shifted to i192
  %quarter.placed = shl i192 %quarter, 190
  %half.turns = add i192 %product, %quarter.placed
  ; The distance to the nearest multiple of pi. The sine is negative in the second half turn.
  %signed = shl i192 %half.turns, 1
  %distance = call i192 @llvm.abs.i192(i192 %signed, i1 false)
  %coarse = lshr i192 %distance, 64
  %angle = mul i192 %coarse, $pi
  ; Three pieces that float64 holds exactly.
  %top.wide = lshr i192 %angle, 139
  %mid.wide = lshr i192 %angle, 86
  %end.wide = lshr i192 %angle, 33
  %top = trunc i192 %top.wide to i53
  %mid = trunc i192 %mid.wide to i53
  %end = trunc i192 %end.wide to i53
  %top.float = uitofp i53 %top to double
  %mid.float = uitofp i53 %mid to double
  %end.float = uitofp i53 %end to double
  %end.scaled = fmul double %end.float, 0x3CA0000000000000 ; 2^-53
  %tail = fadd double %mid.float, %end.scaled
  %tail.scaled = fmul double %tail, 0x3CA0000000000000
  %sum = fadd double %top.float, %tail.scaled
  %size = fmul double %sum, 0x3CC0000000000000 ; 2^-51
  %negated = fneg double %size
  %negative = icmp slt i192 %half.turns, 0
  %y = select i1 %negative, double %negated, double %size
  ret double %y
}
