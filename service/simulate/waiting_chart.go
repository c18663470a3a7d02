package simulate

import (
	"fmt"
	"html"
	"math"
	"strings"
)

// A sizeBand is the jobs of least to most GPUs.
type sizeBand struct {
	label       string
	least, most int
}

var sizeBands = [...]sizeBand{{"1", 1, 1}, {"2 to 4", 2, 4}, {"5 to 15", 5, LargeGPUs - 1}, {"16 to 31", LargeGPUs, 31}, {"32 or more", 32, math.MaxInt}}

func (b sizeBand) meanWait(r *WaitingResult) float64 {
	var sum Waits
	for gpus, waits := range r.ByGPUs {
		if b.least <= gpus && gpus <= b.most {
			sum.Jobs, sum.Hours = sum.Jobs+waits.Jobs, sum.Hours+waits.Hours
		}
	}
	return sum.Mean()
}

// WaitingChart draws the mean wait by size of job as an SVG document.
func WaitingChart(results []WaitingResult) string {
	var svg strings.Builder
	openChart(&svg, "Mean wait in hours")
	highest := 1e-9
	for _, band := range sizeBands {
		for i := range results {
			highest = max(highest, band.meanWait(&results[i]))
		}
	}
	bandWidth := float64(plotRight-plotLeft) / float64(len(sizeBands))
	barWidth := bandWidth * 0.85 / float64(len(results))
	for at, band := range sizeBands {
		left := plotLeft + bandWidth*float64(at)
		for i := range results {
			wait := band.meanWait(&results[i])
			x, height := left+barWidth*float64(i), wait/highest*(plotBottom-plotTop-16)
			fmt.Fprintf(&svg, `<rect x="%.1f" y="%.1f" width="%.1f" height="%.1f" fill="%s"/><text x="%.1f" y="%.1f" text-anchor="middle" font-size="11">%.1f</text>`+"\n",
				x, plotBottom-height, barWidth-2, height, lineStyles[i%len(lineStyles)].colour, x+barWidth/2-1, plotBottom-height-4, wait)
		}
		fmt.Fprintf(&svg, `<text x="%.1f" y="%d" text-anchor="middle">%s</text>`+"\n", left+bandWidth*0.85/2, plotBottom+20, band.label)
	}
	for i, r := range results {
		legend := plotTop + 24*i
		fmt.Fprintf(&svg, `<rect x="%d" y="%d" width="14" height="14" fill="%s"/><text x="%d" y="%d">%s</text>`+"\n",
			plotRight+16, legend, lineStyles[i%len(lineStyles)].colour, plotRight+38, legend+12, html.EscapeString(r.Policy.String()))
	}
	fmt.Fprintf(&svg, `<text x="%d" y="%d" text-anchor="middle">GPUs in the job</text>`+"\n</svg>\n", (plotLeft+plotRight)/2, plotBottom+44)
	return svg.String()
}
