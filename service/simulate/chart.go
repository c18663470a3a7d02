package simulate

import (
	"fmt"
	"html"
	"math"
	"strings"
)

// The chart's size and its plot area, in pixels.
const (
	chartWidth, chartHeight = 760, 420
	plotLeft, plotRight     = 64, 590
	plotTop, plotBottom     = 48, 364
)

// lineStyles pair colours that are safe for colour blindness with dashes, for print.
var lineStyles = [...]struct{ colour, dashes string }{
	{"#0072b2", "none"}, {"#009e73", "8 4"}, {"#e69f00", "2 3"}, {"#d55e00", "10 3 2 3"},
}

// Chart draws the results' curves as an SVG document.
func (s *Scenario) Chart(results []Result) string {
	c := chart{span: 100 * s.Arrived, axis: "GPUs asked for, as a share of the fleet"}
	if s.Departures {
		c.span, c.axis = 100, "Time, as a share of the trace"
	}
	c.zoom(results, s.Departures)
	openChart(&c.Builder, "GPUs allocated")
	c.drawAxes()
	for i, r := range results {
		c.drawCurve(i, &r)
	}
	c.WriteString("</svg>\n")
	return c.String()
}

func openChart(svg *strings.Builder, title string) {
	fmt.Fprintf(svg, `<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 %d %d" font-family="sans-serif" font-size="13" fill="#222">`+"\n",
		chartWidth, chartHeight)
	fmt.Fprintf(svg, `<title>%s under each policy</title><rect width="100%%" height="100%%" fill="#fff"/>`+"\n", title)
	fmt.Fprintf(svg, `<text x="%d" y="28" font-size="16" font-weight="bold">%s</text>`+"\n", plotLeft, title)
}

type chart struct {
	strings.Builder
	axis string
	// The horizontal axis runs from left to span, and the vertical from floor to 100, in percent.
	left, span, floor float64
}

// zoom leaves out the start of a filling fleet, where every policy places everything.
func (c *chart) zoom(results []Result, departures bool) {
	if departures {
		return
	}
	lowest := 1.0
	for _, r := range results {
		lowest = min(lowest, r.Allocated)
	}
	c.floor = max(0, math.Floor(lowest*10)*10-20)
	c.left = c.floor
}

func (c *chart) x(percent float64) float64 {
	return plotLeft + (percent-c.left)/(c.span-c.left)*(plotRight-plotLeft)
}

func (c *chart) y(percent float64) float64 {
	return plotBottom - (percent-c.floor)/(100-c.floor)*(plotBottom-plotTop)
}

func (c *chart) drawAxes() {
	for percent := c.floor; percent <= 100; percent += 10 {
		fmt.Fprintf(c, `<path d="M%d %.1fH%d" stroke="#ddd"/><text x="%d" y="%.1f" text-anchor="end">%.0f%%</text>`+"\n",
			plotLeft, c.y(percent), plotRight, plotLeft-8, c.y(percent)+4, percent)
	}
	step := 10 * math.Ceil((c.span-c.left)/100)
	for percent := c.left; percent <= c.span; percent += step {
		fmt.Fprintf(c, `<text x="%.1f" y="%d" text-anchor="middle">%.0f%%</text>`+"\n", c.x(percent), plotBottom+20, percent)
	}
	fmt.Fprintf(c, `<text x="%d" y="%d" text-anchor="middle">%s</text>`+"\n", (plotLeft+plotRight)/2, plotBottom+44, c.axis)
}

func (c *chart) drawCurve(i int, r *Result) {
	style := lineStyles[i%len(lineStyles)]
	stroke := fmt.Sprintf(`fill="none" stroke="%s" stroke-width="2" stroke-dasharray="%s"`, style.colour, style.dashes)
	fmt.Fprintf(c, `<polyline %s points="`, stroke)
	for step, share := range r.Curve {
		if at := c.span * float64(step) / curvePoints; at >= c.left && 100*share >= c.floor {
			fmt.Fprintf(c, "%.1f,%.1f ", c.x(at), c.y(100*share))
		}
	}
	legend := plotTop + 8 + 24*i
	fmt.Fprintf(c, `"/>`+"\n"+`<path %s d="M%d %dh32"/><text x="%d" y="%d">%s %.1f%%</text>`+"\n",
		stroke, plotRight+16, legend, plotRight+56, legend+4, html.EscapeString(string(r.Policy)), 100*r.Allocated)
}
