#include "textflag.h"

// func install()
TEXT ·install(SB), NOSPLIT, $0-0
	MOVQ  runtime·vdsoClockgettimeSym(SB), AX
	MOVQ  AX, ·kernelClockGettime(SB)
	TESTQ AX, AX
	JEQ   absent
	LEAQ  clockGettime<>(SB), AX
	MOVQ  AX, runtime·vdsoClockgettimeSym(SB)

absent:
	RET

// clockGettime is called as in C, with the clock in DI and the address of the result in SI.
TEXT clockGettime<>(SB), NOSPLIT|NOFRAME, $0-0
	PUSHQ DI
	PUSHQ SI
	PUSHQ SI                         // C wants the stack aligned to 16 bytes.
	MOVQ  ·kernelClockGettime(SB), AX
	CALL  AX
	POPQ  SI
	POPQ  SI
	POPQ  DI
	TESTL DI, DI                     // CLOCK_REALTIME is 0.
	JNE   done
	MOVQ  ·offsetFile(SB), CX
	MOVQ  (CX), CX
	ADDQ  CX, (SI)

done:
	RET
